import hashlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text
from sqlalchemy.orm import sessionmaker

from tests.harness.farms import serve
from tffarm.disk.backports import tarfile
from tffarm.errors import FarmError, InvalidInputError
from tffarm.farm.db.database import connect, migrate
from tffarm.farm.db.models import Base

STORED = Path(__file__).with_name("data-folder-0001.tar.gz")
STORED_TOKEN = "tffarm_2wQHqqqZLC2qgJh0M6beZfS_SbAkXp2zf6RF-sYKp7c"


def what_alembic_does_not_compare(engine):
    """Check constraints, and the conditions of partial indexes."""
    schema = inspect(engine)
    return {
        table: (
            sorted((check["name"], check["sqltext"]) for check in schema.get_check_constraints(table)),
            sorted(
                (index["name"], str(index.get("dialect_options", {}).get(f"{engine.name}_where")))
                for index in schema.get_indexes(table)
            ),
        )
        for table in Base.metadata.tables
    }


def test_the_migrations_make_the_tables_of_the_models(database_url):
    engine = connect(database_url)
    migrate(sessionmaker(engine))
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    migrated = what_alembic_does_not_compare(engine)
    Base.metadata.drop_all(engine)
    Base.metadata.create_all(engine)
    assert migrated == what_alembic_does_not_compare(engine)


def test_services_that_start_at_once_migrate_once(database_url):
    # Alembic keeps its state in globals, so each needs a process of its own.
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: _migrate_elsewhere(database_url), range(3)))
    assert [run.stderr for run in runs] == [""] * 3


def _migrate_elsewhere(url):
    program = "import sys; from tffarm.farm.db import database as db; db.migrate(db.open_database(sys.argv[1], None))"
    return subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True, timeout=120)


def test_a_database_of_a_newer_release_is_refused(state):
    with state.database.begin() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(FarmError, match="newer tffarm"):
        migrate(state.database)


@pytest.mark.parametrize("url", ["nonsense", "mysql://host/name", "sqlite://", "postgresql://host:port/name"])
def test_an_address_that_cannot_be_used_is_refused(url):
    with pytest.raises(InvalidInputError, match="TFFARM_DATABASE_URL"):
        connect(url)


def test_a_data_folder_of_the_first_release_opens_whole(tmp_path):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path, filter="data")
    with serve(tmp_path, "--no-worker", token=STORED_TOKEN) as farm:
        queued, cancelled, failed, evicted, pinned = farm.client.builds().builds

        assert [build.state for build in (queued, cancelled, failed)] == ["queued", "cancelled", "failed"]
        assert failed.failure.kind == "compile"
        assert re.search(r"error: .*\n(.*\n)*Failed", "".join(farm.client.log(failed.id)))
        assert farm.http.get(evicted.artifacts[0].url).status_code == 410
        assert (pinned.pinned, pinned.request, pinned.origin) == (True, None, None)
        assert pinned.artifacts[0].link_check.load_test.status == "passed"
        assert hashlib.sha256(farm.http.get(pinned.artifacts[0].url).content).hexdigest() == pinned.artifacts[0].sha256
        verified = farm.http.post("/v1/storage/verify").json()
        assert (verified["checked_blobs"], verified["lost"]) == (3, [])
        assert [token["name"] for token in farm.http.get("/v1/tokens").json()["tokens"]] == ["fixture"]

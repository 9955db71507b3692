"""Builds of every kind that earlier versions stored, after the migrations.

Each `every-kind-SCHEMA.tar.gz` is a data folder that a real farm of that schema wrote, without its large blobs.
`builds.json` in it has each build's id and request, and `2.19.1.tar` is the source that the farm was given.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, select, text

from tests.harness.farms import serve
from tests.harness.ops import codes, succeeded, zip_of
from tests.harness.quick_builds import assert_whole
from tests.harness.uploads import tiny_tensorflow
from tffarm.disk.backports import tarfile
from tffarm.farm.db import statistics
from tffarm.farm.db.database import MIGRATIONS_DIR, connect
from tffarm.farm.db.models import BuildRow
from tffarm.farm.db.records import get_result
from tffarm.farm.instance import open_farm
from tffarm.farm.planning.planner import read_plan
from tffarm.farm.storage.eviction import collect
from tffarm.farm.uploads import store_upload
from tffarm.model.kinds import KINDS
from tffarm.settings import Settings
from tffarm.targets.packages import pinned
from tffarm_worker.verify.binaries import Binaries


@dataclass
class Stored:
    folder: Path
    database_url: str
    ids: dict
    requests: dict

    def serve(self, *arguments, **settings):
        source = self.folder / "{version}.tar"
        return serve(
            self.folder, *arguments, database_url=self.database_url, bazel_tensorflow_source=source, **settings
        )

    def rows(self):
        """Migrate, and return the plan and the key of each build by its name."""
        farm = open_farm(Settings.model_construct(data_dir=self.folder, database_url=self.database_url))
        with farm.database() as session:
            rows = {row.id: row for row in session.execute(select(BuildRow.id, BuildRow.plan, BuildRow.key))}
        farm.database.kw["bind"].dispose()
        return {name: rows[build_id] for name, build_id in self.ids.items()}


def copy_database(path, url, schema):
    """Copy a SQLite file's rows into a new database of that old schema."""
    config, tables = Config(), MetaData()
    config.set_main_option("script_location", str(MIGRATIONS_DIR))
    old, new = create_engine(f"sqlite:///{path}"), connect(url)
    tables.reflect(old)
    with old.connect() as source, new.begin() as destination:
        config.attributes["connection"] = destination
        command.upgrade(config, schema)
        for table in (table for table in tables.sorted_tables if table.name != "alembic_version"):
            for row in source.execute(select(table)).mappings():
                # A serial id must come from the new database, and SQL's NULL is not JSON's.
                values = {name: value for name, value in row.items() if value is not None}
                if table.name == "submissions":
                    del values["id"]
                if table.name == "builds":
                    # A worker builds only with its own pins, and those may have been renewed since.
                    values["plan"]["toolchain"] = {name: pinned(name).digest for name in values["plan"]["toolchain"]}
                destination.execute(table.insert().values(values))
    old.dispose()
    new.dispose()


@pytest.fixture(params=["0001", "0002"])
def stored(request, database_url, tmp_path):
    folder = tmp_path / "stored"
    with tarfile.open(Path(__file__).with_name(f"every-kind-{request.param}.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    copy_database(folder / "tffarm.db", database_url, request.param)
    builds = json.loads((folder / "builds.json").read_text())
    ids, requests = ({name: build[field] for name, build in builds.items()} for field in ("id", "request"))
    return Stored(folder, database_url, ids, requests)


def test_every_plan_is_one_that_a_worker_reads_and_has_its_key(stored):
    rows = stored.rows()
    plans = {name: read_plan(row.plan) for name, row in rows.items()}

    assert {plan.job.kind for plan in plans.values()} >= {
        "op",
        "libtensorflow",
        "bazel",
        "from-source",
        "warm",
        "wheel",
    }
    # Where two builds differed only in their warnings, one of them has the key. No old wheel is a hit.
    assert {plan.key for plan in plans.values() if plan.job.kind != "wheel"} <= {row.key for row in rows.values()}
    assert plans["op against a source build"].tensorflow.sha256 in plans["op against a source build"].inputs
    assert [result.tensorflow for result in plans["queued wheel"].job.results] == [plans["op"].tensorflow]
    # The PTX for such a GPU changed after the first release.
    is_first_release = plans["op"].checker == 1
    assert plans["source build for sm_90a"].revision == (1 if is_first_release else 2)


@pytest.mark.parametrize("stored", ["0001"], indirect=True)
def test_a_recheck_knows_the_bundled_libraries_of_the_first_release(stored):
    """That release did not record them. Checked as if they were ops, those that need another would fail."""
    engine = connect(stored.database_url)
    with engine.begin() as connection:
        copy = "SELECT build_id, 'libf.so', 1, sha256, size, link_check FROM artifacts WHERE build_id = :id"
        insert = f"INSERT INTO artifacts (build_id, name, position, sha256, size, link_check) {copy}"
        connection.execute(text(insert), {"id": stored.ids["op against a source build"]})
    engine.dispose()

    farm = open_farm(Settings.model_construct(data_dir=stored.folder, database_url=stored.database_url))
    result = get_result(farm.database, stored.ids["op against a source build"])
    farm.database.kw["bind"].dispose()

    names = [artifact.name for artifact in result.artifacts]
    binaries = Binaries.of_stored(stored.folder, names, result.inputs)
    assert (binaries.built, binaries.bundled) == (names[:1], ["libf.so"])


def test_a_result_is_reused_only_if_its_recipe_is_unchanged_and_warnings_stay_with_their_request(stored):
    with stored.serve(source_concurrency=0) as farm:
        client, ids = farm.client, stored.ids
        assert {build.id for build in client.builds().builds} == set(ids.values())
        for name in ("op with a warning", "failed op with a warning"):
            build = client.get(ids[name])
            report = build.failure.link_check if build.failure else build.artifacts[0].link_check
            assert "cuda-sources-skipped" in set(codes(build.warnings)) & set(codes(report.findings))
            shared = client.get(build.model_copy(update={"submission": 0}))
            report = shared.failure.link_check if shared.failure else shared.artifacts[0].link_check
            assert {"cuda-sources-skipped", "flag-ignored"}.isdisjoint(codes([*shared.warnings, *report.findings]))
        assert client.dry_run(stored.requests["op"]).build is None

        for name in ("queued op with a warning", "queued wheel", "queued libtensorflow"):
            assert_whole(client, client.wait(ids[name]))
        assert "cuda-sources-skipped" in codes(client.get(ids["queued op with a warning"]).warnings)
        assert (
            client.wheels([ids["op"]], name="stored")[0].artifacts[0].name == client.get(ids["wheel"]).artifacts[0].name
        )

        # No worker takes source builds, so this one can only succeed as a hit or as a re-check.
        again = client.submit(stored.requests["source build"], wait=120)
        if KINDS["from-source"].revision == 2:
            assert [one.sha256 for one in succeeded(again).artifacts] == [
                one.sha256 for one in client.get(ids["source build"]).artifacts
            ]
            assert client.submit(stored.requests["queued source build"]).id == ids["queued source build"]
        else:
            assert again.state == "queued"


def test_a_migrated_store_takes_an_upload_and_counts_no_old_build_as_against_one(stored, tmp_path):
    farm = open_farm(Settings.model_construct(data_dir=stored.folder, database_url=stored.database_url))
    (tmp_path / "sent").write_bytes(zip_of(tiny_tensorflow()).getvalue())
    with (tmp_path / "sent").open("rb") as sent:
        upload, _ = store_upload(farm, sent, "ada")
    assert statistics.cached_op_counts(farm.database)
    assert collect(farm.database, farm.blobs, 0).evicted_tensorflows == [upload.id]
    farm.database.kw["bind"].dispose()


@pytest.mark.slow
def test_queued_bazel_source_and_warming_builds_still_build(stored):
    with stored.serve() as farm:
        for name in ("queued bazel", "queued source build", "queued warm"):
            succeeded(farm.client.wait(stored.ids[name]))

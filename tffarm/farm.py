"""The stateful parts that the API and the workers share."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from celery import Celery
from sqlalchemy import URL
from sqlalchemy.orm import sessionmaker

from tffarm.builds.database import Database, connect, migrate
from tffarm.errors import FarmError
from tffarm.queue import celery_app
from tffarm.settings import Settings
from tffarm.storage.blobs import Backend
from tffarm.storage.folder import FolderBackend
from tffarm.storage.store import Store

DATABASE_FILE = "tffarm.db"


@dataclass(frozen=True, kw_only=True)
class Farm:
    settings: Settings
    database: Database
    blobs: Store
    celery: Celery


def open_farm(settings: Settings) -> Farm:
    """Create what is missing, and apply the migrations."""
    data_dir = settings.data_dir.resolve()
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        backend = _backend(settings.storage_url, data_dir)
    except OSError as error:
        raise FarmError(
            f"Cannot use {error.filename} for the farm's data: {error.strerror}. TFFARM_DATA_DIR names another folder."
        ) from error
    engine = connect(settings.database_url or URL.create("sqlite", database=str(data_dir / DATABASE_FILE)))
    migrate(engine)
    database = sessionmaker(engine)
    return Farm(
        settings=settings, database=database, blobs=Store(backend, database), celery=celery_app(settings.broker_url)
    )


def _backend(url: str | None, data_dir: Path) -> Backend:
    if url and url.startswith("s3:"):
        from tffarm.storage.s3 import S3Backend

        return S3Backend(url)
    return FolderBackend(Path(unquote(urlsplit(url).path)) if url else data_dir / "blobs")

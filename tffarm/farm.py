"""The stateful parts that the API and the workers share."""

from dataclasses import dataclass

from celery import Celery
from sqlalchemy import URL
from sqlalchemy.orm import sessionmaker

from tffarm.builds.database import Database, connect, migrate
from tffarm.errors import FarmError
from tffarm.queue import celery_app
from tffarm.settings import Settings
from tffarm.storage.blobs import BlobStore
from tffarm.storage.folder import FolderStore


@dataclass(frozen=True, kw_only=True)
class Farm:
    settings: Settings
    database: Database
    blobs: BlobStore
    celery: Celery


def open_farm(settings: Settings) -> Farm:
    """Create what is missing, and apply the migrations."""
    data_dir = settings.data_dir.resolve()
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        blobs = FolderStore(data_dir / "blobs")
    except OSError as error:
        raise FarmError(f"Cannot use {data_dir} as the data folder: {error.strerror}.") from error
    engine = connect(settings.database_url or URL.create("sqlite", database=str(data_dir / "tffarm.db")))
    migrate(engine)
    return Farm(settings=settings, database=sessionmaker(engine), blobs=blobs, celery=celery_app(settings.broker_url))

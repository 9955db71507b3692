"""The state that the API and the workers share: the database, the blob store and the broker."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from celery import Celery

from tffarm.disk.folders import using_data_dir
from tffarm.farm.db.database import Database, making_room, migrate, open_database, sqlite_folder
from tffarm.farm.queue import celery_app
from tffarm.farm.storage.blobs import Backend
from tffarm.farm.storage.eviction import collect
from tffarm.farm.storage.folder import FolderBackend
from tffarm.farm.storage.reserve import Reserve
from tffarm.farm.storage.store import Store
from tffarm.settings import Settings

DATABASE_FILE = "tffarm.db"


@dataclass(frozen=True, kw_only=True)
class Farm:
    """One process's connections to the farm's state."""

    settings: Settings
    database: Database
    blobs: Store
    reserve: Reserve
    """Disk space that is set aside for the database, beside SQLite's file or else in the data folder."""
    celery: Celery


def open_farm(settings: Settings) -> Farm:
    """Connect to the farm's state, creating any missing folders and applying the migrations."""

    def make_room(size: int) -> None:
        if settings.min_free_size != 0:
            spare = timedelta(seconds=settings.min_keep_seconds)
            collect(database, blobs, None, room=size, spare=spare, reserve=reserve)

    data_dir = settings.data_dir.resolve()
    database = open_database(settings.database_url, data_dir / DATABASE_FILE)
    reserve = Reserve(sqlite_folder(database) or data_dir)
    with using_data_dir(data_dir):
        backend = _backend(settings.storage_url, data_dir, make_room)
        reserve.balance(is_starting=True)
    making_room(partial(migrate, database), reserve.release)
    blobs = Store(backend, database)
    celery = celery_app(settings.broker_url)
    return Farm(settings=settings, database=database, blobs=blobs, reserve=reserve, celery=celery)


def _backend(url: str | None, data_dir: Path, make_room: Callable[[int], None]) -> Backend:
    if url and url.startswith("s3:"):
        from tffarm.farm.storage.s3 import S3Backend

        return S3Backend(url)
    return FolderBackend(Path(unquote(urlsplit(url).path)) if url else data_dir / "blobs", make_room)

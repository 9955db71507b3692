"""Connecting to SQLite or PostgreSQL, and bringing the schema up to date."""

import sqlite3
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session, sessionmaker

from tffarm.errors import FarmError, UnavailableError

Database = sessionmaker[Session]

MIGRATIONS_DIR = Path(__file__).parent.parent / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"tffarm")


def connect(url: str | URL) -> Engine:
    address = make_url(url)
    if address.get_backend_name() == "sqlite":
        engine = create_engine(address, connect_args={"timeout": 60}, max_overflow=-1)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    return create_engine(
        address.set(drivername="postgresql+psycopg"), connect_args={"connect_timeout": 5}, pool_pre_ping=True
    )


def migrate(engine: Engine) -> None:
    """Safe when several services start at once."""
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIR).replace("%", "%%"))
    is_sqlite = engine.name == "sqlite"
    lock: AbstractContextManager[object] = FileLock(f"{engine.url.database}.lock") if is_sqlite else nullcontext()
    try:
        with lock, engine.begin() as connection:
            if is_sqlite:
                # Python's driver opens no transaction for schema changes, so a crash would leave half of them.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except OperationalError as error:
        raise UnavailableError(f"Cannot use the database at {engine.url}: {error.orig}") from error
    except CommandError as error:
        raise FarmError(f"The database at {engine.url} was written by a newer tffarm. Upgrade this one.") from error


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")

"""Connecting to SQLite or PostgreSQL, and bringing the schema up to date."""

import sqlite3
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session, sessionmaker

from tffarm.errors import FarmError, InvalidInputError, UnavailableError

Database = sessionmaker[Session]

DATABASE_ERRORS = (OperationalError, InterfaceError, InternalError, PoolTimeoutError)
"""Those that an outage causes."""

MIGRATIONS_DIR = Path(__file__).parent.parent / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"tffarm")
_WRONG_ADDRESS = "TFFARM_DATABASE_URL must be like postgresql://user:password@host/name or sqlite:////path/file.db."


def connect(url: str | URL) -> Engine:
    try:
        address = make_url(url)
    except (ArgumentError, ValueError) as error:
        raise InvalidInputError(_WRONG_ADDRESS) from error
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        engine = create_engine(address, connect_args={"timeout": 60}, max_overflow=-1)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if address.get_backend_name() not in ("postgres", "postgresql"):
        raise InvalidInputError(_WRONG_ADDRESS)
    engine = create_engine(
        address.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000},
        pool_pre_ping=True,
    )
    event.listen(engine, "connect", _configure_postgresql)
    return engine


def shared_time(session: Session) -> datetime:
    """For leases, which must not depend on the hosts' clocks agreeing. SQLite has only one host."""
    if session.get_bind().dialect.name == "sqlite":
        return datetime.now(UTC)
    moment: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
    return moment


def cause_of(error: Exception) -> str:
    """Without the statement and its parameters."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]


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
    except (DBAPIError, OSError) as error:
        raise UnavailableError(f"Cannot use the database at {engine.url}: {cause_of(error)}") from error
    except CommandError as error:
        raise FarmError(f"The database at {engine.url} was written by a newer tffarm. Upgrade this one.") from error


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _configure_postgresql(connection: Any, record: object) -> None:
    # A worker that freezes within a transaction would otherwise keep its build's row locked for good.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()

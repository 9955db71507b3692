"""Connecting to SQLite or PostgreSQL, and bringing the schema up to date."""

import errno
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, func, inspect, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session, sessionmaker

from tffarm.errors import DiskFullError, FarmError, InvalidInputError, UnavailableError

Database = sessionmaker[Session]
Written = TypeVar("Written")

DATABASE_ERRORS = (OperationalError, InterfaceError, InternalError, PoolTimeoutError)
"""The exceptions that a database outage raises."""

MIGRATIONS_DIR = Path(__file__).parents[2] / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"tffarm")
# SQLite's codes for a full disk (for a page, for its shared index, or within a quota), and PostgreSQL's `disk_full`.
_OUT_OF_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE", "53100")
_WRONG_ADDRESS = "TFFARM_DATABASE_URL must be like postgresql://user:password@host/name or sqlite:////path/file.db."


def open_database(url: str | None, default_file: Path) -> Database:
    """Return the database at `url`, or else the SQLite database in `default_file`. Nothing is read or written yet."""
    return sessionmaker(connect(url or URL.create("sqlite", database=str(default_file))))


def sqlite_folder(database: Database) -> Path | None:
    """Return the folder of a SQLite database's file, or None for PostgreSQL."""
    engine: Engine = database.kw["bind"]
    return Path(str(engine.url.database)).parent if engine.name == "sqlite" else None


def address_of(database: Database) -> str:
    """Return the database's URL, with its password hidden."""
    return str(database.kw["bind"].url)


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
    # This listener must run before SQLAlchemy's first query, which fails on a SQL_ASCII server.
    event.listen(engine, "connect", _configure_postgresql, insert=True)
    return engine


def shared_time(session: Session) -> datetime:
    """Return the database's time, so that leases do not depend on the hosts' clocks. SQLite has only one host."""
    if session.get_bind().dialect.name == "sqlite":
        return datetime.now(UTC)
    moment: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
    return moment


def upsert_into(session: Session, table: type[Any]) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT that has `on_conflict_do_update`."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


def cause_of(error: Exception) -> str:
    """Return the first line of an error's message, without the SQL statement and its parameters."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]


def is_out_of_room(error: BaseException) -> bool:
    """Whether an error of the database or of the system comes from a full disk or quota."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, OSError):
        return cause.errno in (errno.ENOSPC, errno.EDQUOT)
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    return code in _OUT_OF_ROOM


def making_room(write: Callable[[], Written], make_room: Callable[[], bool]) -> Written:
    """Try a write again for as long as the disk is full and `make_room` finds something to remove."""
    while True:
        try:
            return write()
        except (*DATABASE_ERRORS, DiskFullError) as error:
            if not ((isinstance(error, DiskFullError) or is_out_of_room(error)) and make_room()):
                raise


@contextmanager
def unless_out_of_room() -> Iterator[None]:
    """Skip a write that a cache hit or a download can do without, if the database's disk is full."""
    try:
        yield
    except DATABASE_ERRORS as error:
        if not is_out_of_room(error):
            raise


def migrate(database: Database) -> None:
    """Apply the migrations under a lock, so that several services may start at once."""
    engine: Engine = database.kw["bind"]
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
                encoding = connection.scalar(select(func.current_setting("server_encoding")))
                # A farm that already has its data in such a database is not locked out of it.
                if encoding != "UTF8" and not inspect(connection).has_table("builds"):
                    raise _wrong_encoding(str(encoding))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except (DBAPIError, OSError) as error:
        kind = DiskFullError if is_out_of_room(error) else UnavailableError
        raise kind(f"Cannot use the database at {engine.url}: {cause_of(error)}") from error
    except CommandError as error:
        raise FarmError(f"The database at {engine.url} was written by a newer tffarm. Upgrade this one.") from error


def _wrong_encoding(encoding: str) -> FarmError:
    return InvalidInputError(
        f"The database at TFFARM_DATABASE_URL has the encoding {encoding}, and logs and file names need UTF8. "
        "Make one with `createdb --encoding=UTF8 --locale=C --template=template0 NAME`."
    )


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _configure_postgresql(connection: Any, record: object) -> None:
    if connection.info.encoding == "ascii":
        connection.close()
        raise _wrong_encoding("SQL_ASCII")
    # A worker that freezes within a transaction would otherwise keep its build's row locked for good.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()

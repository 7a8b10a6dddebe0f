"""Where the index lives, and the little that differs between SQLite and PostgreSQL."""

import hashlib
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from voxlex_catalog import schema
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.storage import Disk, Storage

#: SQLite's locks can be trusted on these file systems. On NFS or Lustre they cannot.
_LOCAL = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_LOCK = int.from_bytes(b"voxlex")


def sqlite_file(storage: Storage) -> Path:
    """Inside a workspace on a local, writable disk, or else in the user's cache if there is one."""
    if isinstance(storage, Disk):
        file = Path(storage.url, "catalog.sqlite")
        if all(map(_writable, [file.parent, file])) and _file_system(file) in _LOCAL:
            return file
    from platformdirs import user_cache_path

    name = hashlib.sha256(storage.url.encode()).hexdigest()[:32]
    with suppress(OSError):
        if _writable(folder := user_cache_path("voxlex", ensure_exists=True)):
            return folder / f"{name}.sqlite"
    return Path(_temporary_folder().name, f"{name}.sqlite")


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="voxlex-")


def _writable(path: Path) -> bool:
    # Root passes `access` whatever the mode, and should still leave a read-only workspace alone.
    return not path.exists() or (os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222))


def _file_system(file: Path) -> str:
    import psutil

    mounts = {m.mountpoint: m.fstype for m in psutil.disk_partitions(all=True)}
    return next((mounts[str(p)] for p in file.parents if str(p) in mounts), "")


def connect_sqlite(file: Path) -> Engine:
    url = URL.create("sqlite", database=str(file))
    return create_engine(url, poolclass=NullPool, connect_args={"timeout": 600})


def is_corrupt(file: Path) -> bool:
    """Whether a SQLite index is there, but is not one that can be trusted."""
    if not file.exists():
        return False
    engine = connect_sqlite(file)
    try:
        with engine.connect() as connection:
            current = _revision(connection) == schema.REVISION
            for table in schema.metadata.tables.values() if current else ():
                connection.execute(table.select().limit(1))
            return connection.scalar(text("PRAGMA integrity_check")) != "ok"  # type: ignore[no-any-return]
    except (DBAPIError, ValueError):
        return True


def connect_postgres(address: str) -> Engine:
    try:
        url = make_url(address)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ArgumentError
        url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "20", **url.query})
        return create_engine(url, poolclass=NullPool)
    except (ArgumentError, ValueError):
        raise WorkspaceError("A shared catalog is postgresql://USER@HOST/DATABASE.") from None
    except ImportError:
        raise WorkspaceError("A PostgreSQL catalog needs voxlex's `postgres` extra.") from None


@contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """A transaction that has the database's one write lock from its start."""
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
        yield connection


def select_only(engine: Engine, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Run one statement that can do nothing but read: its columns and rows."""
    if re.search("[\0\ud800-\udfff]", sql):
        raise WorkspaceError("The query holds bytes that are not UTF-8 text. Type it again.")
    with engine.connect() as connection:
        driver: Any = connection.connection.driver_connection
        if engine.name == "sqlite":
            driver.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            # Only while Python runs can Ctrl-C stop a query that has no end.
            driver.set_progress_handler(lambda: 0, 1_000_000)
            cursor = driver.cursor()
        else:
            driver.read_only = True
            # The server takes nothing but a single SELECT for a named cursor.
            cursor = driver.cursor(name="query")
        try:
            cursor.execute(sql)
            return [column[0] for column in cursor.description or ()], cursor.fetchall()
        except engine.dialect.loaded_dbapi.Error as error:
            cause = str(error).partition("\n")[0]
            known = inspect(engine)
            names = sorted({*known.get_view_names(), *schema.metadata.tables})
            raise WorkspaceError(
                f"The query failed: {cause}. A query is one SELECT, and cannot write. "
                f"Tables and views: {', '.join(names)}."
            ) from None
        finally:
            cursor.close()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def migrate(engine: Engine) -> None:
    """Bring a database to today's schema."""
    with engine.connect() as connection:
        if _revision(connection) == schema.REVISION:
            return
    with writing(engine) as connection:
        found = _revision(connection)
        if found is None:
            # Importing Alembic would be a tenth of a small study's time, and a test shows that
            # its revisions lead to the same tables.
            schema.metadata.create_all(connection)
            connection.exec_driver_sql(
                "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"
            )
            connection.execute(
                text("INSERT INTO alembic_version VALUES (:new)"), {"new": schema.REVISION}
            )
        elif found > schema.REVISION:
            raise WorkspaceError("A later voxlex wrote this catalog. Upgrade voxlex.")
        else:
            upgrade(connection)


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "voxlex_catalog:migrations")
    command.upgrade(config, "head")

"""The SQL index of a workspace. It holds nothing that run records and manifests do not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Executable
from sqlalchemy.exc import DBAPIError

from voxlex_catalog import database
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.layout import require_workspace
from voxlex_catalog.storage import Storage
from voxlex_catalog.sync import Sync

Row = dict[str, Any]


class Index:
    """Up to date as of its opening. `shared` is the address of a lab's PostgreSQL database."""

    def __init__(self, storage: Storage, shared: str | None = None) -> None:
        require_workspace(storage)
        self.storage = storage
        self.workspace = storage.url if shared else ""
        if shared:
            self.engine = database.connect_postgres(shared)
        else:
            self.engine = database.connect_sqlite(database.sqlite_file(storage))
        with self._errors():
            database.migrate(self.engine)
        with self.reading() as connection:
            behind = bool(Sync(connection, storage, self.workspace))
        if behind:
            with self.syncing() as sync:
                sync.apply()

    @contextmanager
    def syncing(self) -> Iterator[Sync]:
        """Change the index, with the write lock held."""
        with self._errors(), database.writing(self.engine) as connection:
            yield Sync(connection, self.storage, self.workspace)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._errors(), self.engine.connect() as connection:
            yield connection

    def rows(self, query: Executable) -> list[Row]:
        with self.reading() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def query(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """A user's SQL, which cannot write."""
        with self._errors():
            return database.select_only(self.engine, sql)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            url = self.engine.url
            where = f"{url.database} on {url.host}" if self.workspace else url.database
            remedy = "Check the address." if self.workspace else "`voxlex verify` rebuilds it."
            cause = str(error.orig).splitlines()[0]
            if "disk is full" in cause:
                remedy = "Make room, for instance with `voxlex gc`."
            raise WorkspaceError(f"The catalog {where} cannot be used: {cause}. {remedy}") from None

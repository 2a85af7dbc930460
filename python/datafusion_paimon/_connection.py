"""A session on a warehouse."""

import os
from collections.abc import Mapping

from . import _native
from ._catalog import Catalog
from ._frames import Frame, stream_of
from ._parameters import Parameters, row_of
from ._result import Result, Stream
from ._sync import Sync
from ._table import Table
from .errors import InvalidRequestError


def connect(warehouse: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> "Connection":
    """Opens the warehouse in a folder or at a URL, as the catalog `paimon`.

    The options are those of CREATE CATALOG, such as `s3.endpoint`. Nothing is read or created yet.
    """
    return Connection(_native.Session({**(options or {}), "warehouse": os.fspath(warehouse)}))


class Connection:
    """A session, with its catalogs, settings and current database. Threads may share it, and it needs no closing."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session

    def sql(self, sql: str, parameters: Parameters | None = None) -> Result:
        """Runs statements separated by `;`, up to the first that fails, and gives all rows of the last.

        A single statement can have parameters: a list fills `?` or `$1`, and a dict fills `$name`.
        """
        values = row_of(parameters)
        return Result(self._session.collect(self._all_but_last(sql, values), values, _native.SyncHandle(False)))

    def stream(self, sql: str, parameters: Parameters | None = None) -> Stream:
        """Like `sql`, but the rows of the last statement are computed as they are read."""
        values = row_of(parameters)
        return Stream(self._session.stream(self._all_but_last(sql, values), values, _native.SyncHandle(False)))

    def register(self, name: str, frame: Frame) -> None:
        """Lets SQL read a frame as a temporary view, in place of any other of that name. DROP VIEW forgets it."""
        self._session.register(name, stream_of(frame))

    def table(self, name: str) -> Table:
        """Opens a table to write frames to, or to follow. The name is spelt as in SQL."""
        return Table(self._session.table(name))

    def sync(self, sql: str, parameters: Parameters | None = None, *, streaming: bool = False) -> Sync:
        """Starts a `CREATE TABLE … AS TABLE` or `CREATE DATABASE … AS DATABASE` in the background.

        The sync ends once it has caught up, unless it is `streaming` or the session is in streaming mode.
        """
        values = row_of(parameters)
        if len(self._session.split(sql)) != 1:
            raise InvalidRequestError("sync() takes one statement: run those before it with sql()")
        return Sync(lambda handle: Result(self._session.collect(sql, values, handle)), streaming)

    def catalog(self, name: str = "paimon") -> Catalog:
        """A Paimon catalog of this session, to register in a context of the `datafusion` package."""
        return Catalog(self._session, name)

    def _all_but_last(self, sql: str, values: object | None) -> str:
        """Runs each statement in a call of its own, so that Ctrl-C in a sync ends the script, and returns the last."""
        *earlier, last = (self._session.split(sql) if values is None else None) or [sql]
        for statement in earlier:
            for _ in Stream(self._session.stream(statement, None, _native.SyncHandle(False))):
                pass
        return last

"""Writing frames to a table, and following its changes."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from . import _native
from ._frames import Frame, stream_of
from ._result import Result

CommitId = tuple[str, int]


class Change(NamedTuple):
    """One commit, or a part of a large one."""

    rows: Result
    """A column `rowkind`, which is `+I`, `-U`, `+U` or `-D`, and then the table's columns."""
    reset: bool
    """Whether to forget all earlier rows first, because the whole table follows."""
    snapshot: int | None
    """The snapshot to resume after, or None if more of this commit follows."""


class Table:
    """A Paimon table. Each write is one atomic commit, and columns match by name.

    A `commit_id` is a writer's name and a number that grows, such as `("loader", offset)`. A write does nothing, and
    returns False, unless its number is higher than that writer's last. So it can be repeated after any error.
    """

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    def upsert(self, frame: Frame, *, commit_id: CommitId | None = None) -> bool:
        """Writes rows as INSERT does. A column that the frame lacks gets its default, or NULL."""
        return self.write(upsert=frame, commit_id=commit_id)

    def delete(self, keys: Frame, *, commit_id: CommitId | None = None) -> bool:
        """Deletes the rows that have these primary keys."""
        return self.write(delete=keys, commit_id=commit_id)

    def write(
        self, *, delete: Frame | None = None, upsert: Frame | None = None, commit_id: CommitId | None = None
    ) -> bool:
        """Deletes and then upserts, in one commit."""
        if commit_id is not None and not (isinstance(commit_id, tuple) and len(commit_id) == 2):
            raise TypeError("a commit_id is a writer's name and a number, such as ('loader', 1)")
        deletes, upserts = (None if frame is None else stream_of(frame) for frame in (delete, upsert))
        return self._table.write(deletes, upserts, commit_id)

    def last_commit(self, writer: str) -> int | None:
        """The number in a writer's last commit id."""
        return self._table.last_commit(writer)

    def follow(self, *, after: int | None = None, poll: float = 1.0) -> Iterator[Change]:
        """Gives the table's rows and then each commit, for ever, or only the commits `after` a snapshot.

        Once it has caught up, it looks again every `poll` seconds.
        """
        return map(_change, iter(self._table.follow(after, timedelta(seconds=poll)).next, None))


def _change(part: tuple[_native.Batches, bool, int | None]) -> Change:
    batches, reset, snapshot = part
    return Change(Result(batches), reset, snapshot)

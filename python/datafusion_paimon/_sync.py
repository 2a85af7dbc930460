"""A sync on a thread of its own."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple, Self

from . import _native
from ._result import Result
from .errors import DataError

_TICK_SECONDS = 0.05
# A source that is slower than this to answer reports its error later.
_START_SECONDS = 10
# These targets no longer follow their source, and are not meant to.
_AT_REST = ("skipped", "dropped", "ended")

_running: set["Sync"] = set()


class Progress(NamedTuple):
    """How far a running sync has come."""

    changes: int
    """The rows that were copied, inserted, updated or deleted, whether or not they are committed yet."""
    committed: int
    """How many of the changes queries can see."""
    lag: float | None
    """The age in seconds of the last change when it was read."""
    copying: str | None
    """A source table that is being copied, repaired or verified."""


class TargetState(NamedTuple):
    """How one table of a sync stands."""

    state: str
    """A word such as `current`, `copying`, `behind` or `stopped`."""
    reason: str | None
    """Why the table is in that state, if it is not the usual one."""
    changes: int
    """The rows that this run has changed."""
    current_at: datetime | None
    """The table has all that its source did before this time."""


class Sync:
    """A sync that runs in the background. Leaving its `with` block, or the interpreter, stops it in good order."""

    def __init__(self, run: Callable[[_native.SyncHandle], Result], streaming: bool) -> None:
        self._handle = _native.SyncHandle(streaming)
        self._outcome: Result | BaseException | None = None
        self._ended = threading.Event()
        self._waiters = 1
        self._is_reported = False
        _running.add(self)
        threading.Thread(target=self._run, args=[run], name="paimon-sync", daemon=True).start()
        try:
            self._watch(self._handle.has_started, _START_SECONDS, progress=False)
        except TimeoutError:
            pass
        except KeyboardInterrupt:
            self._handle.stop()
            raise
        finally:
            self._waiters -= 1

    @property
    def running(self) -> bool:
        """Whether the sync has yet to end."""
        return not self._ended.is_set()

    def progress(self) -> Progress | None:
        """How far the sync has come, or None once it has ended."""
        now = self._handle.progress()
        return None if now is None else Progress(*now)

    def states(self) -> dict[str, TargetState]:
        """How each table stands, by its name `database.table`."""
        return {state[0]: TargetState(*state[1:]) for state in self._handle.states()}

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Result:
        """Waits for the sync to end, and gives its report or raises its error.

        A timeout, in seconds, or Ctrl-C ends only the wait.
        """
        self._watch(lambda: False, timeout, progress)
        assert isinstance(self._outcome, Result)
        return self._outcome

    def catch_up(self, timeout: float | None = None, *, progress: bool = True) -> None:
        """Waits until queries see all that the source did before this call, or the sync has ended.

        It raises `DataError` if a table has stopped, while the sync goes on with the others.
        """
        start = datetime.now(UTC)

        def has_caught_up() -> bool:
            states = self.states()
            for name, it in states.items():
                if it.state == "stopped":
                    raise DataError(f"{name} has stopped: {it.reason}")
            return bool(states) and all(
                it.state in _AT_REST or (it.current_at is not None and it.current_at >= start) for it in states.values()
            )

        self._watch(has_caught_up, timeout, progress)

    def stop(self) -> Result:
        """Commits what the sync has read, ends it, and gives its report. The same statement resumes it."""
        self._handle.stop()
        return self.wait(progress=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_reported:
            self.stop()

    def __repr__(self) -> str:
        states = ", ".join(f"{name} {it.state}" for name, it in self.states().items())
        return f"<Sync {'running' if self.running else 'ended'}: {states}>"

    def _run(self, run: Callable[[_native.SyncHandle], Result]) -> None:
        try:
            self._outcome = run(self._handle)
        except BaseException as error:
            self._outcome = error
            if not self._waiters:
                logging.getLogger("datafusion_paimon").error("a sync has failed: %s", error)
        finally:
            _running.discard(self)
            self._ended.set()

    def _watch(self, is_enough: Callable[[], bool], timeout: float | None, progress: bool) -> None:
        """Returns once that holds or the sync has ended, and raises the error that ended it."""
        start = time.monotonic()
        bar = _Bar() if progress else None
        self._waiters += 1
        try:
            while self.running and not is_enough() and not self._ended.wait(_TICK_SECONDS):
                if timeout is not None and time.monotonic() - start > timeout:
                    raise TimeoutError(f"the sync is still running after {timeout} s")
                if bar is not None and (now := self.progress()) is not None:
                    bar.show(now)
        finally:
            self._waiters -= 1
            if bar is not None:
                bar.close()
        if isinstance(self._outcome, BaseException):
            self._is_reported = True
            raise self._outcome


class _Bar:
    """A line in a terminal or a notebook. A source does not tell its size, so the line counts without a total."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._line = tqdm(desc="Syncing", unit=" changes", unit_scale=True, delay=0.5, leave=False)

    def show(self, now: Progress) -> None:
        stage = f"copying {now.copying}" if now.copying else f"{now.lag or 0:.0f} s behind"
        self._line.set_postfix_str(f"{now.committed:,} committed, {stage}", refresh=False)
        self._line.update(now.changes - self._line.n)

    def close(self) -> None:
        self._line.close()


# A forked process has none of the threads.
os.register_at_fork(after_in_child=_running.clear)


@atexit.register
def _stop_all() -> None:
    syncs = list(_running)
    for sync in syncs:
        sync._handle.stop()
    for sync in syncs:
        sync._ended.wait()

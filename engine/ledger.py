"""The ledger: where runs are started, controlled and read."""

import builtins
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self, TypeVar, overload

from pydantic import BaseModel

from ..events.errors import BadInput, StorageFailed
from ..events.lifecycle import Status
from ..events.models import Event, Rule
from ..events.reader import LAST
from ..events.storage.connect import open_log
from ..events.values.tree import decode
from ..projections import Projection, Spend
from ..projections.loop_state import fold
from .calls.waits import check_name, now
from .drivers import run_blocking
from .execution import control, sending
from .execution.definition import check_loop, typed_reader
from .execution.readiness import status_now
from .execution.runner import Runner
from .execution.start import Start, check_count, checked_tags
from .execution.worker import Worker
from .history.attempts import Attempt, CallQuery, Time, attempts
from .history.bank import Bank
from .history.forks import Fork, fork
from .history.listing import Unreadable, candidates, read_each
from .history.reader import Reader
from .history.replay import Replay, Replayer
from .history.snapshots import rebuild
from .history.stream import Chunk, Watcher, afollow
from .history.verify import Verification, verify
from .history.whole_values import WholeValues
from .loop import Loop, check_is_loop
from .run import Run

S = TypeVar("S", bound=BaseModel)
P = TypeVar("P", bound=Projection)

_logger = logging.getLogger("loopledger")


class Ledger:
    """A path, `":memory:"` or a `postgresql://` URL. One ledger is safe to share between threads and tasks."""

    def __init__(self, where: str | os.PathLike[str], *, readonly: bool = False, create: bool = True) -> None:
        self._log = open_log(where, readonly=readonly, create=create)
        where = os.fspath(where)
        self._reader = Reader(self._log, os.path.realpath(where) if os.path.exists(where) else where)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def run(
        self,
        loop: Loop[S],
        initial: S | Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        seed: int | None = None,
        stop: Sequence[Rule] | None = None,
        deps: Any = None,
        tags: Mapping[str, str] | None = None,
        bank: str | None = None,
        steps: int | None = None,
        on_step: Callable[[Run[S]], object] | None = None,
        wait: bool = False,
    ) -> Run[S]:
        """Start a run, or go on with the one that has this id, until it ends, pauses or waits.

        `stop` stands in for the loop's rules of the same kinds. `steps` pauses after that many. `on_step` is called
        after each commit. With `wait`, it stays through sleeps, questions and messages.
        """
        runner = Runner(self._reader, loop, _or_new(id, loop), deps, awaiting=False)
        return run_blocking(runner.run(Start(initial, seed, stop or (), tags, bank), steps, on_step, wait=wait))

    async def arun(
        self,
        loop: Loop[S],
        initial: S | Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        seed: int | None = None,
        stop: Sequence[Rule] | None = None,
        deps: Any = None,
        tags: Mapping[str, str] | None = None,
        bank: str | None = None,
        steps: int | None = None,
        on_step: Callable[[Run[S]], object] | None = None,
        wait: bool = False,
    ) -> Run[S]:
        """`run` for async code. Async phases run on the caller's event loop, and cancelling it pauses the run."""
        runner = Runner(self._reader, loop, _or_new(id, loop), deps, awaiting=True)
        return await runner.run(Start(initial, seed, stop or (), tags, bank), steps, on_step, wait=wait)

    def start(
        self,
        loop: Loop[S],
        initial: S | Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        seed: int | None = None,
        stop: Sequence[Rule] | None = None,
        tags: Mapping[str, str] | None = None,
        bank: str | None = None,
    ) -> Run[S]:
        """Record a run and return it at once, ready for a worker or a `resume`."""
        runner = Runner(self._reader, loop, _or_new(id, loop), None, awaiting=False)
        return run_blocking(runner.run(Start(initial, seed, stop or (), tags, bank, queued=True), 0))

    def resume(
        self,
        loop: Loop[S],
        id: str,
        *,
        stop: Sequence[Rule] | None = None,
        deps: Any = None,
        steps: int | None = None,
        on_step: Callable[[Run[S]], object] | None = None,
        wait: bool = False,
    ) -> Run[S]:
        """`run` for an id that must exist."""
        check_is_loop(loop)
        if not self._reader.exists(id):
            raise self._reader.unknown(id)
        return self.run(loop, id=id, stop=stop, deps=deps, steps=steps, on_step=on_step, wait=wait)

    def work(
        self,
        loops: Loop[Any] | Iterable[Loop[Any]],
        concurrency: int = 8,
        *,
        deps: Any = None,
        deps_for: Callable[[Run], Any] | None = None,
        until_idle: bool = False,
    ) -> None:
        """Run every ready run of these loops, until SIGTERM or Ctrl-C, or with `until_idle` until none is left.

        `deps_for` gives a run's deps, or a context manager of them, each time that it is taken up.
        """
        run_blocking(Worker(self._reader, loops, concurrency, deps, deps_for, awaiting=False).work(until_idle))

    async def awork(
        self,
        loops: Loop[Any] | Iterable[Loop[Any]],
        concurrency: int = 8,
        *,
        deps: Any = None,
        deps_for: Callable[[Run], Any] | None = None,
        until_idle: bool = False,
    ) -> None:
        """`work` for async code. Cancelling it lets the calls in flight finish, and leaves the runs ready."""
        await Worker(self._reader, loops, concurrency, deps, deps_for, awaiting=True).work(until_idle)

    def queue(self, id: str) -> Run:
        """Make an unfinished run ready for workers, such as one that is paused, has failed or was imported."""
        control.queue(self._reader, id)
        return self.get(id)

    def send(self, id: str, topic: str, value: Any, *, key: str | None = None) -> bool:
        """Leave a message for `ctx.receive`. A `key` that this run has had before sends nothing, and gives False."""
        return sending.send(self._reader, id, topic, value, key)

    def account(self, name: str) -> Spend:
        """What the runs that name an account have spent in its present period, with the reserves of calls in flight."""
        check_name("name", name)
        accounts = self._log.accounts
        return Spend.exactly(*accounts.balance("", name, accounts.period(name), now()).spent)

    def pause(self, id: str) -> Run:
        """Ask a run to pause before its next step or call. Does not wait for it."""
        control.request(self._reader, id, "pause")
        return self.get(id)

    def cancel(self, id: str) -> Run:
        """End a run as `cancelled`: at once, or before its next step or call if it is running."""
        control.request(self._reader, id, "cancel")
        return self.get(id)

    def answer(self, id: str, value: Any, question: str | None = None, *, by: str | None = None, why: str = "") -> Run:
        """Answer a run's open question. Name the `question` where there are several, or to be sure which it is."""
        sending.answer(self._reader, id, value, question, by, why)
        return self.get(id)

    def fork(
        self,
        id: str,
        new_id: str,
        *,
        at: int | None = None,
        stop: Sequence[Rule] | None = None,
        state: Mapping[str, Any] | None = None,
        seed: int | None = None,
        tags: Mapping[str, str] | None = None,
        before: str | None = None,
        iteration: int | None = None,
        redo: str | int | Iterable[str | int] | None = None,
        results: Mapping[int, Any] | None = None,
    ) -> Run:
        """A new, paused run that shares this one's past up to event `at`, with other limits, state, seed or tags.

        It may instead part `before` a phase, or before the first call that `redo` (names, seqs or "failed") or
        `results` (by seq) names. It is then served every other call from this run's record, at no cost.
        """
        fork(self._reader, id, new_id, Fork(at, before, iteration, redo, results, stop or (), state, seed, tags))
        return self.get(new_id)

    @overload
    def get(self, id: str, at: int | None = None, *, loop: Loop[S]) -> Run[S]: ...
    @overload
    def get(self, id: str, at: int | None = None, *, loop: None = None) -> Run: ...
    def get(self, id: str, at: int | None = None, *, loop: Loop[Any] | None = None) -> Run:
        """The run now, or just after event `at`. Its state is plain data unless `loop` is given."""
        view = self._reader.load(id, at)
        held = True
        while at is None and view.status == "running" and not (held := self._log.holds.held(id)):
            newer = builtins.list(self._reader.events(id, view.seq))  # its runner may have just left in good order
            if not newer:
                break
            for event in newer:
                fold(view, event)
        if loop:
            check_loop(view, loop)
        cut_off = view.status == "running" and not held
        status = None if at is not None else "interrupted" if cut_off else status_now(self._reader, view)
        return Run(view, self._reader, typed_reader(loop, view) if loop else decode, status)

    def list(
        self, status: Status | None = None, tags: Mapping[str, str] | None = None, limit: int | None = None
    ) -> builtins.list[Run]:
        """The runs that have this status and all these tags, newest first. A damaged one is logged and left out."""
        check_count("limit", limit)
        tags = checked_tags(tags)
        found = read_each(self.get, candidates(self._log, status, tags), status, tags)
        return builtins.list(islice(_readable(found), limit))

    def calls(
        self,
        id: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        name: str | Collection[str] | None = None,
        outcome: str | Collection[str] | None = None,
        contains: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Each attempt at a call, once, under the run that made it, with its whole arguments, result and error.

        `contains` looks in those three, in either case. Without an `id`, a damaged run is logged and cut short.
        """
        query = CallQuery(id, tags, name, outcome, contains, since, until)
        found = attempts(self._reader, query, lambda error: _logger.warning("Left out of the calls: %s", error))
        return map(Attempt.as_dict, found)

    def events(self, id: str, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """A run's events, with the chain checked. `follow` waits for new ones until the run has finished."""
        watcher = Watcher(self._reader, id, after, chunks=False)
        return watcher.follow() if follow else map(WholeValues(self._reader, id).of, self._reader.events(id, after))

    def aevents(self, id: str, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """`events` for async code."""
        return afollow(lambda: Watcher(self._reader, id, after, chunks=False), follow)

    def stream(self, id: str, after: int = 0) -> Iterator[Event | Chunk]:
        """A run's events until it has finished, and among them what its calls, and its children's, emit."""
        return Watcher(self._reader, id, after, chunks=True).follow()

    def astream(self, id: str, after: int = 0) -> AsyncIterator[Event | Chunk]:
        """`stream` for async code."""
        return afollow(lambda: Watcher(self._reader, id, after, chunks=True), True)

    def project(self, id: str, projection: P, at: int | None = None) -> P:
        """Fold a run's events, up to `at`, through anything that has an `apply(event)`."""
        for event in map(WholeValues(self._reader, id).of, self._reader.events(id, 0, LAST if at is None else at)):
            projection.apply(event)
        return projection

    def bank(self, name: str = "default", *, embed: Callable[..., Any] | None = None) -> Bank:
        """With `embed`, as in `Loop`, its `recall` finds by meaning too."""
        return Bank(self._log, name, embed=embed)

    def verify(self, id: str, head: str | None = None) -> Verification:
        """Check a run's record. With `head`, a hash kept elsewhere, also that it was not rewritten up to there."""
        return verify(self._reader, id, head)

    def replay(self, loop: Loop[Any], id: str, *, start: int | None = None, deps: Any = None) -> Replay:
        """Check that this code does what the record says, from event `start`. Makes no call and writes nothing."""
        return Replayer(self._reader, loop, id, deps).replay(start)

    def rebuild(self) -> None:
        """Make the caches anew from the events. Then raises `Damaged` if a snapshot shows that events are missing."""
        rebuild(self._reader)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a whole copy as a new SQLite file. Safe while runs are going."""
        if os.path.lexists(path):
            raise BadInput(f"{os.fspath(path)} already exists. A backup never overwrites a file.")
        folder = os.path.dirname(os.path.abspath(path))
        partial = os.path.join(folder, f".{secrets.token_hex(8)}.partial")
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise BadInput(f"cannot write {os.fspath(path)}: its folder is missing or read-only.")
        try:
            self._log.backup(partial)
            os.replace(partial, path)
        except OSError as error:
            raise BadInput(f"cannot write {os.fspath(path)!r}: {error.strerror}.") from None
        except StorageFailed as error:
            raise StorageFailed(str(error).replace(partial, os.fspath(path))) from None
        finally:
            for suffix in ("", "-journal", "-wal", "-shm"):
                with suppress(OSError):
                    os.remove(partial + suffix)


def reader_of(ledger: Ledger) -> Reader:
    """For loopledger's own tools."""
    return ledger._reader  # pyright: ignore[reportPrivateUsage]


def _readable(found: Iterator[Run | Unreadable]) -> Iterator[Run]:
    for each in found:
        if isinstance(each, Unreadable):
            _logger.warning("Left out of the list: %s", each.error)
        else:
            yield each


def _or_new(run_id: str | None, loop: Loop[Any]) -> str:
    return f"{getattr(loop, 'name', ''):.150}-{secrets.token_hex(4)}" if run_id is None else run_id

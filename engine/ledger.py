"""The ledger: where runs are started, controlled and read."""

import builtins
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self, TypeVar, overload

from pydantic import BaseModel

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
from .history.attempts import Attempt, CallQuery, attempts
from .history.backup import back_up
from .history.bank import Bank
from .history.erasure import Choice, erase
from .history.filters import Time
from .history.forks import Fork, fork
from .history.listing import RunQuery, Unreadable, candidates, read_each
from .history.reader import Reader
from .history.replay import Replay, Replayer
from .history.snapshots import rebuild
from .history.stream import Chunk, Watcher, afollow
from .history.tombstones import Tombstone, tombstones
from .history.verify import Verification, verify
from .history.whole_values import WholeValues
from .loop import Loop, check_is_loop
from .run import Run

S = TypeVar("S", bound=BaseModel)
P = TypeVar("P", bound=Projection)

_logger = logging.getLogger("loopledger")


class Ledger:
    """The database that holds runs, and the way to start, control and read them.

    Use it in a `with` block. Threads and tasks can share one `Ledger`, and processes can share one database.

    Args:
        where: The path of a SQLite file, `":memory:"`, or a `postgresql://` URL.
        readonly: Never write to it.
        create: Make the file if it is missing. With `False`, a missing file is an error.
    """

    def __init__(self, where: str | os.PathLike[str], *, readonly: bool = False, create: bool = True) -> None:
        self._log = open_log(where, readonly=readonly, create=create)
        where = os.fspath(where)
        self._reader = Reader(self._log, os.path.realpath(where) if os.path.exists(where) else where)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database, as the end of a `with` block does."""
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
        """Start a run, or continue the one that has this id, until it ends, pauses or waits.

        An exception from a phase is recorded and then raised here. Ctrl-C pauses the run and raises
        `KeyboardInterrupt`. A run that has already finished is returned as it is.

        Args:
            loop: The loop to run.
            initial: The first state, as the model or a dict of its fields. By default, the model's defaults.
            id: The run's name, of up to 200 characters. By default, the loop's name and a random suffix.
            seed: The seed of `ctx.random`. By default it is derived from the id.
            stop: Rules that replace the loop's rules of the same kind, for this run. An account is replaced by its
                name.
            deps: Anything that the phases need as `ctx.deps`, such as clients. It is never recorded.
            tags: Labels to find the run by. They are set when it starts.
            bank: The bank that the run remembers in and recalls from. It is set when the run starts.
            steps: Pause after this many steps.
            on_step: Called after each step with the run as it then was. It may be async.
            wait: Stay through sleeps, questions and messages, until the run ends, fails or is paused.

        Raises:
            BadInput: The id is that of a run with another loop, initial state, seed or bank, or of a finished run with
                other limits or settings.
            RunHeld: Another runner has the run.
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
        """[`run`][] for async code. Async phases run on your event loop.

        Cancelling it cancels the calls in flight and pauses the run.
        """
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
        """Record a new run without running it, ready for a worker or a `resume`. The arguments are as in [`run`][]."""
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
        """Continue a run. This is [`run`][] for an id that must already exist."""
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
        """Be a worker: run every ready run of these loops, until SIGTERM or Ctrl-C.

        Args:
            loops: One loop or several. Runs of other loops are left alone.
            concurrency: How many runs to work on at once.
            deps: The `ctx.deps` of every run.
            deps_for: Gives one run's deps, or a context manager of them, each time that the run is taken up.
            until_idle: Return once no run is ready or running.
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
        """[`work`][] for async code. Cancelling it lets the calls in flight finish, and leaves the runs ready."""
        await Worker(self._reader, loops, concurrency, deps, deps_for, awaiting=True).work(until_idle)

    def queue(self, id: str) -> Run:
        """Make the unfinished run `id` ready for workers, such as one that is paused, has failed or was imported."""
        control.queue(self._reader, id)
        return self.get(id)

    def send(self, id: str, topic: str, value: Any, *, key: str | None = None) -> bool:
        """Leave a message for a run's `ctx.receive`, from any process, at any time before the run ends.

        Args:
            id: The run.
            topic: The topic that it receives on.
            value: The message. Once the run has listened on the topic, a value of the wrong type is refused.
            key: Makes it safe to retry: a run takes each key only once.

        Returns:
            False if the key had been sent before, and so nothing was sent.
        """
        return sending.send(self._reader, id, topic, value, key)

    def account(self, name: str) -> Spend:
        """What the account `name` has spent in its current period, including the reserves of calls in flight."""
        check_name("name", name)
        accounts = self._log.accounts
        return Spend.exactly(*accounts.balance("", name, accounts.period(name), now()).spent)

    def pause(self, id: str) -> Run:
        """Ask the run `id` to pause before its next step or call. This works from any process, and does not wait."""
        control.request(self._reader, id, "pause")
        return self.get(id)

    def cancel(self, id: str) -> Run:
        """End the run `id` as `cancelled`: at once, or before its next step or call if it is running."""
        control.request(self._reader, id, "cancel")
        return self.get(id)

    def answer(self, id: str, value: Any, question: str | None = None, *, by: str | None = None, why: str = "") -> Run:
        """Answer a run's open question. The run is then ready for a worker or a `resume`.

        Args:
            id: The run.
            value: The answer, which is checked against the question's schema.
            question: The question's id. It is needed if several are open, and guards against answering the wrong one.
            by: Who answers, for the record. By default, your user name.
            why: The reason, for the record.
        """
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
        """Make a new, paused run that shares another's past. The original is not changed.

        With `before`, `redo` or `results`, the fork runs part of the history again. It then gets every other call's
        result from the original's record, at no cost.

        Args:
            id: The run to fork.
            new_id: The fork's id.
            at: The last event to share. By default the newest, or for a finished run the one before its end.
            stop: Rules that replace the original's of the same kind. Limits count the shared past too.
            state: New values for fields of the state. A key may be a dotted path, such as `"settings.model"`.
            seed: Another seed.
            tags: Tags to add or change.
            before: Branch off before the last time that this phase ran.
            iteration: With `before`, branch off before the phase first ran in this iteration.
            redo: The calls to make again: names, event numbers, or `"failed"`.
            results: Results to use in place of the recorded ones, by the call's event number.
        """
        fork(self._reader, id, new_id, Fork(at, before, iteration, redo, results, stop or (), state, seed, tags))
        return self.get(new_id)

    @overload
    def get(self, id: str, at: int | None = None, *, loop: Loop[S]) -> Run[S]: ...
    @overload
    def get(self, id: str, at: int | None = None, *, loop: None = None) -> Run: ...
    def get(self, id: str, at: int | None = None, *, loop: Loop[Any] | None = None) -> Run:
        """Read a run.

        Args:
            id: The run.
            at: Give the run as it was just after this event.
            loop: The run's loop, to have the state as its model. Without it, the state is plain data.
        """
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
        """The runs, newest first. One that cannot be read is logged as a warning and left out.

        Args:
            status: Only runs with this status.
            tags: Only runs with all these tags.
            limit: No more than this many.
        """
        check_count("limit", limit)
        query = RunQuery(status, checked_tags(tags))
        found = read_each(self.get, candidates(self._log, query), query)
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
        """Each attempt at a call, as a dict, run by run from the oldest. `pandas.DataFrame` takes them as they are.

        An attempt is listed once, under the run that made it, so the costs add up to what was paid. A damaged run is
        given as far as the damage, with a logged warning; if it is the `id`, that raises `Damaged`.

        | Key | Value |
        |---|---|
        | `run_id`, `tags`, `iteration`, `phase`, `name` | Who made it, and where. |
        | `seq` | The event of its end, or of its start if it has no end. |
        | `at`, `seconds` | When it began, and how long it took (`None` if it has no end). |
        | `outcome` | One of the outcomes below. |
        | `usd`, `tokens` | Its own cost, without the calls inside it. If it never reported back, its reserve. |
        | `cost_unknown` | It had no reserve and reported no cost. |
        | `arguments` | The whole `args` and `kwargs`. |
        | `result`, `error` | The result as plain data; or the error's `type`, `message` and `traceback`. |

        Args:
            id: Only this run's own calls.
            tags: Only runs with all these tags.
            name: Only calls with this name, or one of these.
            outcome: Only this outcome, or one of these: `ok`; `failed`; `retry`, a failure that was tried again; `cut`
                off by a kill, a timeout or a cancel; `suspended` to wait; `open`, still in flight; `replaced`, a result
                that a fork was given.
            contains: Only attempts with this text in the arguments, result or error, ignoring case.
            since: Only those begun at or after this time. A date, or text with no zone, is in UTC.
            until: Only those begun before this time.
        """
        query = CallQuery(id, tags, name, outcome, contains, since, until)
        found = attempts(self._reader, query, lambda error: _logger.warning("Left out of the calls: %s", error))
        return map(Attempt.as_dict, found)

    def events(self, id: str, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """A run's events in order. The hash chain is checked as they are read.

        Args:
            id: The run.
            after: Only events after this one.
            follow: Wait for new events, until the run has finished.
        """
        watcher = Watcher(self._reader, id, after, chunks=False)
        return watcher.follow() if follow else map(WholeValues(self._reader, id).of, self._reader.events(id, after))

    def aevents(self, id: str, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """[`events`][] for async code."""
        return afollow(lambda: Watcher(self._reader, id, after, chunks=False), follow)

    def stream(self, id: str, after: int = 0) -> Iterator[Event | Chunk]:
        """Watch a run from any process until it has finished: its events, and the chunks that its calls emit.

        Its children's chunks are included. If you join late, you get the open calls' chunks from their start.

        Args:
            id: The run.
            after: Only events after this one.
        """
        return Watcher(self._reader, id, after, chunks=True).follow()

    def astream(self, id: str, after: int = 0) -> AsyncIterator[Event | Chunk]:
        """[`stream`][] for async code."""
        return afollow(lambda: Watcher(self._reader, id, after, chunks=True), True)

    def project(self, id: str, projection: P, at: int | None = None) -> P:
        """Pass each of a run's events to a projection, and return that.

        Args:
            id: The run.
            projection: Anything with an `apply(event)` method.
            at: Stop after this event.
        """
        for event in map(WholeValues(self._reader, id).of, self._reader.events(id, 0, LAST if at is None else at)):
            projection.apply(event)
        return projection

    def bank(self, name: str = "default", *, embed: Callable[..., Any] | None = None) -> Bank:
        """Open a bank of memories, to list or search it outside a run.

        Args:
            name: The bank.
            embed: An embedding function, as in `Loop`, to search by meaning too. One that has a price is refused, since
                nothing would record or limit its cost. To accept that, give it as an effect of the same name with no
                price.
        """
        return Bank(self._log, name, embed=embed)

    def verify(self, id: str, head: str | None = None) -> Verification:
        """Check a run's hash chain, the order of its moves, its stop decisions and its caches, from the log alone.

        Args:
            id: The run.
            head: A `run.head` that you kept elsewhere. The run must still hold it, which exposes a rewritten chain.
        """
        return verify(self._reader, id, head)

    def replay(self, loop: Loop[Any], id: str, *, start: int | None = None, deps: Any = None) -> Replay:
        """Run each completed step again, with calls answered from the log, and stop at the first difference.

        It makes no call, writes nothing and waits for no timer.

        Args:
            loop: The code to check.
            id: The run.
            start: Begin at this event, for a run whose code was changed on the way.
            deps: The phases' `ctx.deps`.
        """
        return Replayer(self._reader, loop, id, deps).replay(start)

    def erase(
        self,
        id: str | Collection[str] | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        before: Time | None = None,
        by: str | None = None,
        why: str = "",
        forks: bool = False,
        cancel: bool = False,
    ) -> builtins.list[Tombstone]:
        """Remove finished runs for good, with their children and every copy of their data, and leave tombstones.

        A run must match all of `id`, `tags` and `before` that you give, and you must give one. Either all the runs
        go or none does. Accounts do not change.

        Args:
            id: A run's id, or several. A run that is already erased is passed over.
            tags: Only runs that have all these tags.
            before: Only runs whose last event is older than this. A date, and text that names no zone, are in UTC.
            by: Who is erasing. By default, the name of the system's user.
            why: The reason. It stays in the ledger, so leave personal data out of it.
            forks: Also erase the forks of these runs, which cannot be read without them.
            cancel: First end the runs that have not finished. It waits up to a minute for those that are going.

        Returns:
            A tombstone for each run that this call erased, oldest run first.

        Raises:
            BadInput: An id is unknown, a run has not finished, or a fork or a caller needs it. Nothing was erased.
            RunHeld: A run that was cancelled is still going. Nothing was erased.
        """
        return erase(self._reader, Choice(id, tags, before, forks, cancel), by, why)

    def tombstones(self) -> builtins.list[Tombstone]:
        """List the runs that were erased, with when, by whom and why.

        Returns:
            The tombstones, in the order of erasing. A damaged one is logged and left out.
        """
        found = tombstones(self._reader, lambda error: _logger.warning("Left out of the tombstones: %s", error))
        return builtins.list(found)

    def rebuild(self) -> None:
        """Rebuild the snapshots and indexes from the events.

        Raises:
            Damaged: A snapshot shows that some of a run's events are missing.
        """
        rebuild(self._reader)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the whole ledger to a new SQLite file at `path`. It is safe while runs go on, and never overwrites."""
        back_up(self._log, path)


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

"""Runs a generated program, cuts it at every write, and holds each recovery to the uninterrupted run.

Time is simulated, and writes take none of it, so that there is one right end. `in_real_time` runs on the real clock and
the real writer. There a call that is made again may take another place in a race, so it checks all but the end.
"""

import asyncio
import itertools
import selectors
import sqlite3
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, closing
from unittest.mock import patch

from loopledger.engine import Ledger
from loopledger.engine.calls.call import idempotency_key_of
from loopledger.engine.journal import commit_together
from loopledger.engine.ledger import reader_of
from loopledger.engine.run import view_of
from loopledger.projections import LoopState

from .programs import Program
from .simulation import watching_writes


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer whenever it has nothing else to do."""

    def __init__(self):
        self.now, loop = 0.0, self

        class Jumping(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None and loop.now < 5000, "the program hangs"
                loop.now += timeout
                return []

        super().__init__(Jumping())

    def time(self):
        return self.now


class NoThreads:
    def __init__(self, log):
        self._log = log

    def submit(self, work, *args):
        done = Future()
        try:
            done.set_result(work(*args))
        except BaseException as error:
            done.set_exception(error)
        return done

    def commit(self, journal):
        commit_together(self._log, [journal])
        return asyncio.sleep(0)

    def is_undisturbed(self, run_id):
        return asyncio.sleep(0, False)

    def close(self):
        pass


class World:
    """A ledger in memory, and the people and the clock outside it."""

    def __init__(self, program, simulated):
        self.program, self.simulated, self.ledger = program, simulated, Ledger(":memory:")
        reader = reader_of(self.ledger)
        self.database = reader.log._database
        if simulated:
            reader.threads = NoThreads(reader.log)
        self.clock, self._ticks = time.time_ns(), itertools.count()
        self.repeats = 0  # of `at_most_once` calls, that a person has allowed

    def time_ns(self):
        return self.clock + 1000 * next(self._ticks)

    def drive(self):
        ledger = self.ledger
        for _ in range(200):
            with asyncio.Runner(loop_factory=SimulatedLoop if self.simulated else None) as runner:
                run = runner.run(ledger.arun(self.program.loop, id="a"))
            if run.status == "finished":
                return run
            self._respond(run)
        raise AssertionError("the run does not end")

    def _respond(self, run):
        doubts = [question for question in run.questions if "Did it happen" in question.text]
        listening = [wait for wait in view_of(run).open_step.waits.values() if wait.kind == "message"]
        for question in doubts:
            self.ledger.answer("a", {"happened": False}, question.id)
            self.repeats += 1
        if doubts or self.ledger.get("a").status == "ready":
            return
        if run.question:
            self.ledger.answer("a", run.question.id, run.question.id)
        elif listening:
            self.ledger.send("a", "news", listening[0].id)
        else:
            self.clock += view_of(run).wake_at * 1000 - self.time_ns()

    def finished_calls(self):
        """The idempotency key of each call whose result is on record."""
        keys = set()
        for run in self.ledger.list():
            assert self.ledger.verify(run.id).problem is None
            uid = self.ledger.project(run.id, LoopState(), at=1).uid
            ends = [event for event in self.ledger.events(run.id) if event.kind == "call_finished"]
            keys |= {idempotency_key_of(uid, 0, end.key) for end in ends if end.outcome in ("ok", "failed")}
        return keys

    def check_record(self):
        ledger, program = self.ledger, self.program
        for run in ledger.list():
            assert run.status == "finished"
            assert ledger.verify(run.id).problem is None
            replay = ledger.replay(program.helper if run.caller else program.loop, run.id)
            assert replay.ok, replay.problem


def cut_at_every_write(seed, *, resumable=False, simulated=True, stride=1):
    """Gives the number of cuts."""
    program = Program(seed, resumable=resumable, unit=1.0 if simulated else 0.03)
    world, images = World(program, simulated), []

    def keep(rows):
        with world.database.mutex:
            if (image := world.database.connection().serialize()) != (images and images[-1][0]):
                images.append((image, world.clock))

    with ExitStack() as stack:
        stack.enter_context(world.ledger)
        stack.enter_context(patch("time.time_ns", world.time_ns))
        with watching_writes(keep):
            expected = world.drive().state.trail
        world.check_record()
        cuts = images[1 + seed % stride : -1 : stride]
        for number, (image, world.clock) in enumerate(cuts):
            with closing(sqlite3.connect(":memory:")) as copy:  # deserializing under prepared statements crashes SQLite
                copy.deserialize(image)
                copy.backup(world.database.connection())
            finished, program.made = world.finished_calls(), Counter()
            try:
                trail = world.drive().state.trail
                assert not finished.intersection(program.made), "a finished call was made again"
                assert trail == expected or resumable or not simulated, f"it ends otherwise:\n{trail}\n{expected}"
                world.check_record()
            except BaseException as error:
                error.add_note(f"In program {seed}, cut {number}")
                raise
    return len(cuts)


def in_real_time(seed, stride=1):
    return cut_at_every_write(seed, resumable=True, simulated=False, stride=stride)

"""Crashes a scenario in three ways, and holds each recovery to the end of the uninterrupted run.

`crash_at_every_write` runs it once and copies its folder, open write-ahead log and all, before and after each write.
Such a copy is what a process that died there leaves behind. `kill_at_random` sends real SIGKILLs, which also land
inside writes, inside recoveries and while the ledger is being made. `raise_at_every_write` lets the process live.
"""

import itertools
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from loopledger.engine import Ledger
from loopledger.engine.calls.identity import digest_of
from loopledger.events.storage.inbox import Inbox
from loopledger.events.storage.sqlite.events import SqliteEvents
from loopledger.events.storage.sqlite.holds import SqliteHolds

from .processes import Child
from .scenarios import PRICE, improve_environment, real_calls


class Crash(NamedTuple):
    image: Path
    heads: dict[str, str]  # of each run, the last event that was committed


def ending(ledger):
    """All that a crash must not change: everything but spend, time and the numbers of events."""
    return {
        run.id: (
            (run.status, run.reason, run.iterations, run.state, run.stall, run.pareto.front),
            run.best and (run.best, run.best.state),
            [(m.iteration, m.phase, m.score, m.objectives, m.candidate, m.eligible) for m in run.history],
            [memory.model_dump(exclude={"seq"}) for memory in ledger.bank().trajectory(run.id)],
        )
        for run in ledger.list()
    }


def finished_calls(ledger):
    """How often each call whose result is on record has really been made."""
    made, finished = Counter(key for key, _ in real_calls()), {}
    for run in ledger.list():
        steps = 0
        for event in ledger.events(run.id):
            steps += event.kind == "step"
            if event.kind in ("started", "forked"):
                stem = event.uid[:12]
            elif event.kind == "call_finished" and event.outcome == "ok":
                key = stem + digest_of(steps, event.key)
                finished[key] = made[key]
    assert not made or not finished or any(finished.values()), "the keys are not those that the calls were given"
    return finished


def check_wreck(ledger):
    for run in ledger.list():
        assert run.status != "running"
        assert ledger.verify(run.id).problem is None
    return finished_calls(ledger)


def check_end(ledger, scenario, expected, finished):
    assert ending(ledger) == expected
    for run_id, loop, start in scenario.replays(ledger):
        assert ledger.verify(run_id).problem is None
        assert ledger.replay(loop, run_id, start=start).problem is None
    calls = real_calls()
    made = Counter(key for key, _ in calls)
    assert {key: made[key] for key in finished} == finished, "a finished call was made again"
    assert all(made[key] == 1 for key, kind in calls if kind == "once"), "an at_most_once call was made twice"
    recorded = sum((run.spent - run.inherited).nanos for run in ledger.list())
    assert recorded >= sum(kind == "paid" for _, kind in calls) * round(PRICE * 1e9), "a payment is not on record"


@contextmanager
def watching_writes(notice):
    """Call `notice(rows)` before each write to a ledger, with no rows, and after it, with those that it committed."""

    turn = threading.RLock()  # or a copy of the files could catch another thread's write half done

    def watched(write, rows_of):
        def call(*args, **kwargs):
            with turn:
                notice([])
                result = write(*args, **kwargs)
                notice(rows_of(*args))
            return result

        return call

    with (
        patch.object(SqliteEvents, "append", watched(SqliteEvents.append, lambda _, rows, *rest: rows)),
        patch.object(
            SqliteEvents,
            "append_each",
            watched(SqliteEvents.append_each, lambda _, commits: [row for each in commits for row in each.rows]),
        ),
        patch.object(SqliteHolds, "request", watched(SqliteHolds.request, lambda *_: [])),
        patch.object(Inbox, "put", watched(Inbox.put, lambda *_: [])),
    ):
        yield


@contextmanager
def _world(folder, make, seed):
    """A new scenario, in a new folder that is the current one."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with chdir(folder), patch.dict(os.environ, improve_environment()):
        Path("calls.txt").touch()
        scenario = make(seed)
        scenario.prepare()
        yield scenario


def crash_at_every_write(make, seed, folder, stride=1):
    """Gives the number of crashes. With a `stride` of n, only every nth is tried."""
    world, crashes, heads = folder / "world", [], {}

    def crash(rows):
        heads.update(_heads(rows))
        crashes.append(Crash(folder / str(len(crashes)), dict(heads)))
        if (len(crashes) - 1) % stride == seed % stride:
            shutil.copytree(world, crashes[-1].image, copy_function=shutil.copy)

    with _world(world, make, seed) as scenario:
        with Ledger("runs.db") as ledger:
            with watching_writes(crash):
                scenario.drive(ledger)
            expected = ending(ledger)
        assert {end[0][0] for end in expected.values()} == {"finished"}
        for image, heads in (tried := crashes[seed % stride :: stride]):
            shutil.rmtree(world)
            os.chdir(image.rename(world))
            with _naming(f"{make.__name__}({seed}), crash {image.name}"), Ledger("runs.db") as ledger:
                assert {run.id: run.head for run in ledger.list()} == heads
                finished = check_wreck(ledger)
                scenario.drive(ledger)
                check_end(ledger, scenario, expected, finished)
    return len(tried)


def raise_at_every_write(make, seed, folder, error, stride=1):
    """The process lives on: `error` strikes before or after a write, and the same `Ledger` then goes on."""
    writes = []
    with _world(folder, make, seed) as scenario, Ledger(":memory:") as ledger, watching_writes(writes.append):
        scenario.drive(ledger)
        expected = ending(ledger)

    def strike(_):
        if next(countdown) == 0:
            raise error("struck")

    for point in (points := range(seed % stride, len(writes), stride)):
        countdown = itertools.count(point, -1)
        with _world(folder, make, seed) as scenario, Ledger(":memory:") as ledger, _naming(f"{seed}, write {point}"):
            with watching_writes(strike), pytest.raises(error, match="struck"):
                scenario.drive(ledger)
            finished = check_wreck(ledger)
            scenario.drive(ledger)
            check_end(ledger, scenario, expected, finished)
    return len(points)


def kill_at_random(make, seed, folder, most=20):
    """Kill and resume until the scenario is over, or `most` times. Gives the number of processes that were killed."""
    chance, writes = random.Random(seed), []
    with _world(folder / "world", make, seed) as scenario, Ledger("runs.db") as ledger, watching_writes(writes.append):
        scenario.drive(ledger)
        expected, reach = ending(ledger), len(writes) // 4

    def drive():
        child.say(None)
        with watching_writes(lambda rows: child.say(_heads(rows))), Ledger("runs.db") as ledger:
            scenario.drive(ledger)

    with _world(folder / "world", make, seed) as scenario, _naming(f"{make.__name__}({seed}), under SIGKILL"):
        kills, finished = 0, {}
        while kills < most:
            heads = {}
            with (child := Child()).start(drive):
                notices = chance.choice([1, chance.randint(2, reach + 2), chance.randint(2, reach + 2)])
                for _, committed in zip(range(notices), child.said(), strict=False):
                    heads.update(committed or {})
                time.sleep(chance.random() * (0.01 if notices == 1 else 0.001))
                child.kill()
                if child.wait() != -signal.SIGKILL:
                    break
            kills += 1
            if heads:  # else the next process is the first to meet what this one left
                with Ledger("runs.db", readonly=True) as ledger:
                    assert all(ledger.verify(run_id, head).ok for run_id, head in heads.items())
                    finished = check_wreck(ledger) | finished
        with Ledger("runs.db") as ledger:
            scenario.drive(ledger)
            check_end(ledger, scenario, expected, finished)
    return kills


def _heads(rows):
    return {row.run_id: row.hash.hex() for row in rows}


@contextmanager
def _naming(case):
    try:
        yield
    except BaseException as error:
        error.add_note(f"In {case}")
        raise

"""How the files in this folder were made. They are never made again.

    python record.py postgresql://URL-OF-AN-EMPTY-DATABASE

It runs only with the first release (commit 69929d4) installed, whose private parts it uses to time its kills.

    ledger.db          the ledger, as the last process to use it left it, with its snapshots and other caches
    *.jsonl            the release's exports of a fork and of a killed run
    repository.bundle  the git repository as the `improve` runs left it, with their branches and refs
    postgres.sql       the statements with which the release makes a ledger on PostgreSQL
    postgres-*.tsv     the release's index of these events' memories there, in the text format of COPY
    recorded.json      for each run: what the release read of it, the calls that really reached the service, and,
                       for a user's unfinished run, how the release went on with it in a copy of the ledger
"""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg

from loopledger.engine import Ledger, stop
from loopledger.engine.journal import Journal
from loopledger.events.postgres.schema import _PARTS
from loopledger.loops.grasp import metrics
from loopledger.loops.spearpoint import spearpoint_report
from loopledger.tools import export_run

HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/loopledger-sample")  # tracebacks and `improve` record paths, so the work is done in a neutral one
DATE = "2026-01-01T00:00:00Z"
SHIPPED = ("grasp", "refine", "spearpoint", "improve")

FOLDER.mkdir()
shutil.copy(HERE / "programs.py", FOLDER)
os.chdir(FOLDER)
sys.path[:0] = [str(FOLDER), str(HERE.parents[1])]

import programs  # noqa: E402
from chat_server import chat_server, completion  # noqa: E402

calls = {}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def after(name, times, iteration=1):
    """Kill the process once that many results of the function, from that iteration on, are committed."""

    def arrange():
        commit, seen = Journal.commit, []

        def commit_and_die(journal):
            rows = [row for row in journal._rows if row.kind == "call_finished" and row.iteration >= iteration]
            commit(journal)
            seen.extend(row for row in rows if json.loads(row.payload)["name"].startswith(name))
            if len(seen) == times:
                die()

        Journal.commit = commit_and_die

    return arrange


def during(fatal):
    """Kill the process when this call has reached the service."""

    def arrange():
        programs.service.react = lambda call: call == fatal and die()

    return arrange


def among_gathered_calls():
    """In the second iteration the slow pages never come, and the process is killed when the quick branches end."""
    all_in_flight = threading.Barrier(4)

    def react(call):
        if call.startswith("fetch 2"):
            all_in_flight.wait()
        if call == "fetch 2 slow":
            threading.Event().wait()

    programs.service.react = react
    after("summarise", 6)()


class DurableService:
    """Keeps its calls in a file, which outlives a kill."""

    def react(self, call):
        pass

    def receive(self, call, key):
        with open("calls", "a") as file:
            file.write(json.dumps([call, key]) + "\n")
        self.react(call)


def take_calls():
    served, proposals = Path("calls"), Path("proposals")
    made = [*map(json.loads, served.read_text().splitlines())]
    made += [[line, None] for line in proposals.read_text().splitlines()]
    served.write_text("")
    proposals.write_text("")
    return made


@contextmanager
def opened(run_id, path="ledger.db"):
    with chat_server(answer=lambda request: completion(programs.reply_to(request))) as server, Ledger(path) as ledger:
        yield ledger, programs.loop_of(run_id, server.url, "repository")


def record(run_id, initial=None, kill=None, **options):
    """Start the run, or go on with it, in a process of its own."""
    if not (child := os.fork()):
        try:
            if kill:
                kill()
            with opened(run_id) as (ledger, loop), suppress(RuntimeError):
                ledger.run(loop, initial, id=run_id, **options)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (-signal.SIGKILL if kill else 0), run_id
    calls.setdefault(run_id, []).extend(take_calls())


def git(*arguments):
    subprocess.run(["git", "-C", "repository", *arguments], check=True)


def make_repository():
    Path("repository").mkdir()
    Path("repository/notes.txt").write_text("".join(f"Note {number}\n" for number in range(9)))
    Path("repository/measure.sh").write_text("grep -c . notes.txt\n")
    git("init", "-q", "-b", "main")
    git("add", ".")
    git("-c", "user.name=tests", "-c", "user.email=", "commit", "-qm", "Take notes")


def record_users_runs():
    record("errand-finished", {"ask_in": 1}, tags={"kind": "sample"})
    with Ledger("ledger.db") as ledger:
        ledger.answer("errand-finished", True, by="tests", why="it is cheap")
    record("errand-finished")
    record("errand-paused", steps=3)
    record("errand-waiting", {"ask_in": 2})
    record("errand-failed", deps="fail")
    with Ledger("ledger.db") as ledger:  # in the middle of a step, so the fork inherits a paid call that it needs
        events = list(ledger.events("errand-finished"))
        at = next(event.seq for event in events if event.kind == "call_finished" and event.iteration == 2)
        ledger.fork("errand-finished", "errand-forked", at=at, stop=[stop.max_iterations(4)])
        calls["errand-forked"] = calls["errand-finished"][: sum(e.kind == "call_finished" for e in events[:at])]

    record("gathered-killed", kill=among_gathered_calls)
    record("masked_keys-killed", kill=after("translate", 2))
    record("masked_words-killed", kill=after("grant", 2))
    record("clear_secrets-killed", kill=after("geocode", 2))
    record("cached-paused", steps=1)
    record("unreserved-finished")
    record("overdue-finished")
    record("overdue-paused", steps=5)
    record("ordering-killed", kill=after("place", 2))
    record("paying-killed", kill=during("transfer 2"))
    record("paying-waiting", kill=during("transfer 2"))
    record("paying-waiting")
    record("chatting-killed", kill=after("chat:", 2))
    record("chatting-killed-after-grading", kill=after("grade", 2))


def record_shipped_loops():
    puzzle, task = {"grid": programs.PUZZLE}, {"task": "A flyer"}
    record("grasp-finished", puzzle)
    record("grasp-paused", puzzle, steps=67)  # under a guess, between two phases of an iteration
    record("advised_grasp-killed", puzzle, kill=after("suggest", 2))
    record("refine-finished", task)
    record("refine-killed", task, kill=after("mend", 2))
    record("refine_by_chat-killed", task, kill=after("chat:", 2))
    record("spearpoint-finished", {})
    record("spearpoint-killed", {}, kill=after("look_up", 13), bank="second")
    record("spearpoint-killed-later", {}, kill=after("look_up", 3, iteration=2), bank="third")
    record("improve-finished", {}, stop=[stop.budget(usd=5), stop.max_iterations(3)])
    record("improve-killed", {}, kill=after("propose", 2), stop=[stop.budget(usd=5), stop.max_iterations(4)])


def describe(ledger, run):
    facts = {name: getattr(run, name) for name in ("loop", "head", "seq", "status", "reason", "iterations")}
    facts |= {"usd": run.spent.usd, "tokens": run.spent.tokens, "best": run.best and run.best.score}
    if run.loop == "grasp":
        facts["metrics"] = {name: getattr(metrics(run), name) for name in ("filled", "moves", "backtracks", "tokens")}
    if run.loop == "spearpoint":
        facts["best_candidate"] = spearpoint_report(ledger, run.id).best_candidate
    if run.loop not in SHIPPED:
        facts["results"] = run.state["results"]
    return facts | {"calls": calls[run.id]}


def rest_of(run_id):
    with opened(run_id, "copy.db") as (ledger, loop):
        run = programs.go_on(ledger, loop, run_id)
    made = sorted(call for call, _ in take_calls())
    return {"reason": run.reason, "usd": run.spent.usd, "results": run.state.results, "calls": made}


def write_postgres_files(url):
    (HERE / "postgres.sql").write_text("".join(f"{statement};\n" for statement in _PARTS.values()))
    with (
        Ledger(url) as ledger,
        psycopg.connect(url, autocommit=True) as db,
        closing(sqlite3.connect("copy.db")) as file,
    ):
        with db.cursor().copy("COPY events FROM STDIN") as copy:
            for row in file.execute("SELECT * FROM events ORDER BY pos"):
                copy.write_row(row)
        ledger.rebuild()
        for table in ("memories", "tallies"):
            with db.cursor().copy(f"COPY {table} TO STDOUT") as copy:
                (HERE / f"postgres-{table}.tsv").write_bytes(b"".join(map(bytes, copy)))


def main(url):
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(programs.ENVIRONMENT, PATH=path, HOME=str(FOLDER), GIT_AUTHOR_DATE=DATE, GIT_COMMITTER_DATE=DATE)
    programs.service = DurableService()
    Path("calls").touch()
    Path("proposals").touch()
    make_repository()
    record_users_runs()
    record_shipped_loops()

    with Ledger("ledger.db") as ledger:
        runs = {run_id: describe(ledger, ledger.get(run_id)) for run_id in calls}
        for run_id in ("errand-forked", "gathered-killed"):
            export_run(ledger, run_id, f"{run_id}.jsonl")
            shutil.copy(f"{run_id}.jsonl", HERE)
    assert not Path("ledger.db-wal").exists()
    shutil.copy("ledger.db", HERE)
    shutil.copy("ledger.db", "copy.db")
    git("bundle", "create", "-q", HERE / "repository.bundle", "--all")
    write_postgres_files(url)
    for run_id, facts in runs.items():
        if facts["status"] != "finished" and facts["loop"] not in SHIPPED:
            facts["rest"] = rest_of(run_id)
    lines = ",\n".join(f"{json.dumps(run_id)}: {json.dumps(facts)}" for run_id, facts in runs.items())
    (HERE / "recorded.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    finally:
        shutil.rmtree(FOLDER)

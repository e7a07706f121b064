"""Makes the files in this folder, with the code of the checkout. Once format 2 is released, they are never made again.

    python -m tests.compatibility.release_2.record

It needs PostgreSQL's programs, and starts a server of its own. It fails if a kind of event or a table is left empty.

    ledger.db        a SQLite ledger, with its snapshots and other caches
    postgres.sql     a dump of a PostgreSQL ledger in which the same programs ran
    *.seal           a seal of each, made before any run was erased
    export.jsonl     the export of a fork, with the runs that it is served from
    recorded.json    for each database: what was read of it and of each run, and how each unfinished run went on
    SHA256SUMS       of the files above
"""

import hashlib
import json
import re
import shutil
import signal
import subprocess
import tempfile
import traceback
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from loopledger.engine import Ledger, stop
from loopledger.events.lifecycle import KINDS
from loopledger.tools import export_run, import_run
from loopledger.tools.cli import main as loopledger

from ...conftest import PostgresServer, postgres_programs
from ...engine.history.customers import tables
from ...faults.processes import Child
from . import programs
from .programs import counting, dating, delegating, go_on, learning, napping, order, racing, service

HERE = Path(__file__).parent
FILES = ["export.jsonl", "ledger.db", "postgres.seal", "postgres.sql", "recorded.json", "sqlite.seal"]


def record(where, name):
    with Ledger(where) as ledger:
        start = partial(ledger.start, order, tags={"customer": "acme"})
        for run_id in ("erased", "finished"):
            start(id=run_id)
            go_on(ledger, run_id)
        ledger.send(start(id="ready").id, "address", "2 Low Road", key="early")
        ledger.run(order, id="asking", bank="shop")
        ledger.send(ledger.start(order, id="listening").id, "address", 404)  # which it will refuse
        for run_id in ("listening", "answered", "killed"):
            ledger.run(order, id=run_id)
            ledger.answer(run_id, True, by="operator", why="it is paid for")
        ledger.resume(order, "listening", stop=[stop.budget(usd=4)])
        ledger.send("killed", "address", "3 Side Lane")
        ledger.run(order, id="paused", steps=1)
        ledger.cancel(ledger.start(order, id="cancelled").id)
        ledger.run(racing, id="racing")
        go_on(ledger, ledger.start(racing, id="raced").id)
        ledger.run(counting, id="long", steps=580)
        ledger.resume(counting, "long")
        ledger.run(napping, id="sleeping")
        ledger.run(delegating, id="delegating")

        quote = next(ledger.calls("finished", name="quote", outcome="ok"))["seq"]
        for run_id in ("redone", "to-redo"):
            ledger.fork("finished", run_id, redo="price", tags={"trial": run_id})
        go_on(ledger, "redone")
        ledger.fork("finished", "replaced", results={quote: "free"}, state={"options.colour": "blue"})
        go_on(ledger, "replaced")

        service.is_down, service.stamp = True, 0
        for run_id in ("failed", "drifted", "paid-again"):
            with suppress(ConnectionError):
                ledger.run(dating, id=run_id)
        with suppress(TimeoutError):
            ledger.run(learning, id="learnt")
        service.is_down, service.stamp = False, 1
        ledger.resume(dating, "drifted")
        ledger.answer(ledger.resume(dating, "paid-again").id, {"reuse": False}, by="operator")
        ledger.resume(dating, "paid-again")
        ledger.resume(learning, "learnt")
        service.stamp = 0

        with Ledger(":memory:") as elsewhere:
            elsewhere.run(order, id="imported")
            export_run(elsewhere, "imported", "imported.jsonl")
        import_run(ledger, "imported.jsonl")

    with Child().start(die_with_a_request_unseen, where) as child:
        assert child.wait() == -signal.SIGKILL
    assert loopledger(["seal", "-o", f"{name}.seal", "--db", where]) == 0
    with Ledger(where) as ledger:
        ledger.erase("erased", by="operator", why="on request")
        runs = {run.id: programs.facts(run) for run in ledger.list()}
        found = {"ledger": programs.ledger_facts(ledger), "runs": runs}
    stored = tables(where)
    assert not (missing := KINDS.keys() - {row[3] for row in stored["events"]}), f"no event is of the kind {missing}"
    assert not (empty := [table for table, rows in stored.items() if not rows]), f"nothing is in {empty}"
    return found


def die_with_a_request_unseen(where):
    with Ledger(where) as ledger:
        service.before_dying = lambda: ledger.pause("killed")
        ledger.resume(order, "killed")


def add_the_rest(where, runs):
    with Ledger(where) as ledger:
        for run_id, facts in sorted(runs.items()):
            if facts["status"] != "finished" and not facts["caller"]:
                facts["rest"] = programs.rest_of(ledger, run_id)


def dump(server):
    command = [server.binaries / "pg_dump", "--no-owner", "--inserts", "--rows-per-insert=1000", server.url()]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", text)  # all that is for psql, or for one version of the server


def main(server):
    recorded = {"sqlite": record("ledger.db", "sqlite"), "postgres": record(server.url(), "postgres")}
    Path("postgres.sql").write_text(dump(server))
    assert not Path("ledger.db-wal").exists()
    with Ledger(shutil.copy("ledger.db", "copy.db")) as copy:
        export_run(copy, "redone", "export.jsonl")
    add_the_rest("copy.db", recorded["sqlite"]["runs"])
    add_the_rest(server.url(), recorded["postgres"]["runs"])
    Path("recorded.json").write_text(json.dumps(recorded) + "\n")
    for name in FILES:
        shutil.copyfile(name, HERE / name)
    sums = (f"{hashlib.sha256((HERE / name).read_bytes()).hexdigest()}  {name}\n" for name in FILES)
    (HERE / "SHA256SUMS").write_text("".join(sums))


def without_folders(stack, frame, format=traceback.StackSummary.format_frame_summary):
    """A traceback on record must not say where the checkout was."""
    return format(stack, frame).replace(frame.filename, Path(frame.filename).name)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as data,
        chdir(folder),
        patch.object(traceback.StackSummary, "format_frame_summary", without_folders),
    ):
        postgres = PostgresServer(postgres_programs(), Path(data))
        postgres.start()
        try:
            main(postgres)
        finally:
            postgres.stop()

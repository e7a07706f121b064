"""A loop that leaves a customer's name in every table, and ways to look for it."""

import re
from pathlib import Path

from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, Spend, effect, emit, stop

from ...events.storage.test_log_contract import sql

GONE, KEPT = "zq7gone", "xw4kept"  # names that stemming leaves as they are


class Ticket(BaseModel):
    name: str
    query: str = ""
    notes: list[str] = []


def embed(texts):
    """A vector has a name's bytes in it, since the largest is 127."""
    return [[127, *text.encode()[:7].ljust(7)] for text in texts]


def look_up(name: str, fails: bool = False) -> str:
    emit(f"about {name}")
    if fails:
        raise ValueError(f"no {name}")
    return f"{name} " * 700  # more than a page


paid = effect(look_up, reserve=Spend(0.02, 20), cost=lambda _: Spend(0.01, 10))
helper = Loop("helper", state=Ticket, stop=[stop.max_iterations(1)])
support = Loop(
    "support", state=Ticket, stop=[stop.max_iterations(1), stop.account("team", usd=99, per="month")], embed=embed
)


@helper.phase
def help_out(state, ctx):
    return {"notes": [ctx.call(paid, state.name)]}


@support.phase
def work(state, ctx):
    try:
        ctx.call(paid, state.name, fails=True)
    except CallFailed:
        note = ctx.receive("notes", str)
    child = ctx.child(helper, {"name": state.name}, budget=Spend(1, 100))
    recalled = [memory.text for memory in ctx.recall(state.query, k=1)] if state.query else []
    ctx.remember(f"{state.name} asked for a refund", strategy=state.name, success=True)
    ctx.remember(f"{state.name} got a refund", strategy="refund", success=state.name == KEPT)
    ctx.remember(f"{state.name} likes refunds", kind="lesson", title=state.name)
    return {"notes": [note, *child.state.notes, *recalled]}


def serve(ledger, id, name, query="", **options):
    """One message is read, and one never is."""
    ledger.start(support, {"name": name, "query": query}, id=id, tags={"customer": name}, **options)
    ledger.send(id, "notes", f"from {name}", key=name)
    ledger.send(id, "unread", f"also from {name}")
    return ledger.resume(support, id)


def is_postgres(where):
    return where.startswith("postgresql://")


def tables(where):
    """The rows of each."""
    names = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if is_postgres(where):
        names = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return {name: sql(where, f"SELECT * FROM {name}") for (name,) in sql(where, names)}


def holding(where, text):
    """The tables that have this text. On SQLite, also the files."""
    found = {name for name, rows in tables(where).items() if text in repr(rows)}
    files = [] if is_postgres(where) else Path(where).parent.glob(Path(where).name + "*")
    return found | {file.name for file in files if re.search(text.encode(), file.read_bytes())}

"""The tables that are alike on both databases, and how an event changes them."""

from collections.abc import Iterable

from ..chain import Row, payload_of
from ..errors import LedgerError
from . import accounts, inbox, schedule
from .indexing import Runs
from .runs import INDEXED_KINDS, check_none_erased, rests_on
from .runs import index as index_run
from .sql import Execute

# A back end spells {text}, {bytes} and {serial} in its own way, and ends a table of short rows with {narrow}.
TABLES = {
    "events_erased": "CREATE INDEX events_erased ON events (pos) WHERE kind = 'erased'",
    "requests": "CREATE TABLE requests (run_id {text} PRIMARY KEY, action text NOT NULL) {narrow}",
    "imported": "CREATE TABLE imported (run_id {text}, seq bigint, PRIMARY KEY (run_id, seq)) {narrow}",
    "inbox": """CREATE TABLE inbox (
        number {serial}, run_id {text}, key {text}, topic {text}, at bigint, body {bytes}, sending text,
        UNIQUE (run_id, key))""",
    "inbox_unread": "CREATE INDEX inbox_unread ON inbox (run_id, topic, number) WHERE body IS NOT NULL",
    "schedule": "CREATE TABLE schedule (run_id {text} PRIMARY KEY, loop {text}, due bigint, nudged integer) {narrow}",
    "schedule_due": "CREATE INDEX schedule_due ON schedule (loop, due)",
    "accounts": "CREATE TABLE accounts (name {text} PRIMARY KEY, per text) {narrow}",
    "charges": """CREATE TABLE charges (
        account {text}, day bigint, nanos bigint, tokens bigint, PRIMARY KEY (account, day)) {narrow}""",
    "reserves": """CREATE TABLE reserves (
        run_id {text}, key {text}, account {text}, day bigint, nanos bigint, tokens bigint,
        PRIMARY KEY (run_id, key, account)) {narrow}""",
    "chunks": """CREATE TABLE chunks (
        number {serial}, top {text}, run_id {text}, step bigint, call {text}, attempt bigint, at bigint, body {bytes},
        ended bigint, expires bigint)""",
    "chunks_in_order": "CREATE INDEX chunks_in_order ON chunks (top, number)",
    "chunks_by_call": "CREATE INDEX chunks_by_call ON chunks (run_id, step, call)",
    "chunks_expiring": "CREATE INDEX chunks_expiring ON chunks (expires) WHERE expires IS NOT NULL",
    "reserves_by_account": "CREATE INDEX reserves_by_account ON reserves (account, key)",
    "tags": "CREATE TABLE tags (run_id {text}, tag {text}, pos bigint, PRIMARY KEY (run_id, tag)) {narrow}",
    "tags_in_order": "CREATE INDEX tags_in_order ON tags (tag, pos)",
    "run_statuses": """CREATE TABLE run_statuses (
        run_id {text} PRIMARY KEY, pos bigint, seq bigint, status {text}, reason {text}) {narrow}""",
    "runs_by_status": "CREATE INDEX runs_by_status ON run_statuses (status, pos)",
    "runs_by_reason": "CREATE INDEX runs_by_reason ON run_statuses (reason, pos) WHERE reason IS NOT NULL",
    "earlier_snapshots": """CREATE TABLE earlier_snapshots (
        run_id {text}, seq bigint, body {bytes}, PRIMARY KEY (run_id, seq))""",
}
HAS_IMPORTED = "SELECT 1 FROM imported WHERE run_id = ? AND seq >= ? LIMIT 1"
CACHES = ("schedule", "accounts", "charges", "reserves", "tags", "run_statuses")

_KINDS = frozenset({*schedule.STATUS_KINDS, *inbox.TAKING_KINDS, *accounts.RELEASING_KINDS})
# The rows that `add_all` needs. A run that an older version or another ledger wrote is only indexed to be listed.
LISTED = f"kind IN {INDEXED_KINDS}"
INDEXED = f"""version > 1 AND (kind IN {tuple(sorted(_KINDS))} OR payload LIKE '%%{accounts.MARK.decode()}%%')
    AND NOT EXISTS (SELECT 1 FROM imported WHERE imported.run_id = events.run_id AND imported.seq = events.seq)"""


def changes_none(row: Row) -> bool:
    """True of nearly every row, which then needs no transaction around it."""
    mark = b'"memories"' if row.kind == "step" else accounts.MARK
    return row.kind not in _KINDS and mark not in row.payload


def add(execute: Execute, row: Row, runs: Runs, *, imported: bool = False) -> bool:
    """Inside the transaction that writes the row. Says whether workers should look at the schedule."""
    index_run(execute, row)
    if row.kind == "forked" or (row.kind == "started" and b'"rerun"' in row.payload):
        check_none_erased(execute, [row.run_id, *rests_on(payload_of(row))])
    return _add_to_the_others(execute, row, runs, imported)


def _add_to_the_others(execute: Execute, row: Row, runs: Runs, imported: bool) -> bool:
    if row.kind in inbox.TAKING_KINDS:
        inbox.index(execute, row)
    if imported:
        execute("INSERT INTO imported VALUES (?, ?) ON CONFLICT DO NOTHING", *row[:2])
        if row.kind in _KINDS:
            execute("DELETE FROM schedule WHERE run_id = ?", row.run_id)
        return False
    if accounts.is_changed_by(row):
        accounts.index(execute, row)
    return row.kind in schedule.STATUS_KINDS and schedule.index(execute, row, runs.loop_unless_child)


def add_all(execute: Execute, rows: Iterable[Row], listed: Iterable[Row], runs: Runs) -> None:
    for table in CACHES:
        execute(f"DELETE FROM {table}")
    for row in listed:
        index_run(execute, row)
    for row in rows:
        try:
            _add_to_the_others(execute, row, runs, False)
        except (LedgerError, ValueError, TypeError, LookupError, AttributeError):
            continue  # a damaged event is for `verify` to report
    schedule.nudge_all(execute)

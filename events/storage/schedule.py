"""The index by which workers find runs: one row for each that is running, ready, waiting or sleeping.

`due` is when a worker should look at a run. `nudged` says that something was sent to it since its runner began, so
that a halt which races with a message cannot hide it. A child has no row, since its caller runs it.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256

from ..chain import Row, payload_of
from ..lifecycle import KINDS, WAITS
from .sql import Execute, Sql

RUNNING, NEVER = -1, 2**62
STATUS_KINDS = tuple(name for name, kind in KINDS.items() if kind.status)

_PUT = "INSERT INTO schedule VALUES (?, ?, ?, 0) ON CONFLICT (run_id) DO UPDATE SET "
_NUDGE = "UPDATE schedule SET nudged = 1, due = CASE WHEN due > 0 THEN 0 ELSE due END WHERE run_id = ?"


def index(execute: Execute, row: Row, loop_of: Callable[[str], str | None]) -> bool:
    """Whether workers should be told. `loop_of` gives None for a child."""
    status = KINDS[row.kind].status
    loop = loop_of(row.run_id) if status in ("running", "ready", *WAITS) else None
    if loop is None:
        execute("DELETE FROM schedule WHERE run_id = ?", row.run_id)
    elif status in WAITS:
        due = payload_of(row).get("wake_at", NEVER)
        execute(_PUT + "due = CASE WHEN schedule.nudged = 1 THEN 0 ELSE excluded.due END", row.run_id, _key(loop), due)
    else:
        due = RUNNING if status == "running" else row.at
        execute(_PUT + "due = excluded.due, nudged = 0", row.run_id, _key(loop), due)
    return loop is not None and status != "running"


def nudge(execute: Execute, run_id: str) -> None:
    execute(_NUDGE, run_id)


def nudge_all(execute: Execute) -> None:
    """After a rebuild, since the events do not say what has been sent since."""
    execute("UPDATE schedule SET due = 0 WHERE due > 0")


def _key(loop: str) -> str:
    return sha256(loop.encode(errors="surrogatepass")).hexdigest()[:16]


class Schedule:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def earliest(self, loops: Sequence[str], limit: int) -> list[tuple[int, str]]:
        """When each of the next runs of these loops is due, and its id. It reads no more rows than that."""
        query = "SELECT due, run_id FROM schedule WHERE loop = ? AND due >= 0 AND due < ? ORDER BY due LIMIT ?"
        return sorted(tuple(row) for loop in loops for row in self._sql.select(query, _key(loop), NEVER, limit))[:limit]

    def running(self, loops: Sequence[str]) -> list[str]:
        """With those whose process has died."""
        query = "SELECT run_id FROM schedule WHERE loop = ? AND due = ?"
        return [run_id for loop in loops for (run_id,) in self._sql.select(query, _key(loop), RUNNING)]

    def nudge(self, run_id: str) -> None:
        self._sql.change(lambda execute: nudge(execute, run_id), wake=True)

    def postpone(self, run_id: str, due: int | None) -> None:
        """For the holder of a run that still has to wait. It must look once more afterwards."""
        statement = "UPDATE schedule SET nudged = 0, due = ? WHERE run_id = ?"
        self._sql.change(lambda execute: execute(statement, NEVER if due is None else due, run_id))

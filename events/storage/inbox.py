"""What other processes have sent to a run, until its holder takes it: messages, and answers to its questions."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from ..chain import Row, payload_of
from ..errors import BadInput
from ..values.tree import Tree
from .runs import check_none_erased
from .schedule import nudge
from .sql import Execute, Sql

ANSWERS = ""  # the topic, which no message can have
MOST_UNREAD = 10_000
TAKING_KINDS = ("received", "answered", "finished")

_TAKE = "INSERT INTO inbox (run_id, key) VALUES (?, ?) ON CONFLICT (run_id, key) DO UPDATE SET body = NULL"
_UNREAD = "FROM inbox WHERE run_id = ? AND body IS NOT NULL"


class Message(NamedTuple):
    key: str
    topic: str
    at: int
    value: Tree


def answer_key(question: str, asked_at: int) -> str:
    """A question that is asked again, by a later event, takes another answer."""
    return f"answer {question} {asked_at}"


def index(execute: Execute, row: Row) -> None:
    """A message is taken in the transaction of the event that holds it. Its key stays, so that it is sent only once."""
    if row.kind == "finished":
        execute("DELETE FROM inbox WHERE run_id = ? AND body IS NULL", row.run_id)
    elif key := payload_of(row).get("message"):
        execute(_TAKE, row.run_id, key)


class Inbox:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def put(self, run_id: str, messages: Sequence[Message], root: str) -> bool:
        """False if a key has been sent before. `root` is the run to wake: this one, or the one that it is beneath."""
        sending = secrets.token_hex(8)  # tells a repeated key from this very transaction, tried again

        def work(execute: Execute) -> bool:
            insert = "INSERT INTO inbox (run_id, key, topic, at, body, sending) VALUES (?, ?, ?, ?, ?, ?)"
            new = True
            for key, topic, at, value in messages:
                execute(f"{insert} ON CONFLICT DO NOTHING", run_id, key, topic, at, orjson.dumps(value), sending)
                new &= execute("SELECT sending FROM inbox WHERE run_id = ? AND key = ?", run_id, key)[0][0] == sending
            waiting = new and messages[0].topic != ANSWERS and execute(f"SELECT count(*) {_UNREAD}", run_id)[0][0]
            if waiting > MOST_UNREAD:
                raise BadInput(f"run {run_id!r} has {MOST_UNREAD:,} unread messages, which is the limit.")
            check_none_erased(execute, [run_id])
            nudge(execute, root)
            return new

        return self._sql.change(work, wake=True)

    def unread(self, run_id: str, topic: str | None = None, limit: int = 2 * MOST_UNREAD) -> list[Message]:
        """In the order of sending."""
        only, values = ("", ()) if topic is None else ("AND topic = ?", (topic,))
        query = f"SELECT key, topic, at, body {_UNREAD} {only} ORDER BY number LIMIT ?"
        return [
            Message(key, of, at, orjson.loads(body))
            for key, of, at, body in self._sql.select(query, run_id, *values, limit)
        ]

    def count(self, run_id: str) -> int:
        return sum(row[0] for row in self._sql.select(f"SELECT count(*) {_UNREAD} AND topic != ?", run_id, ANSWERS))

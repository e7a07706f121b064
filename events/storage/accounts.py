"""What the runs that name an account have spent from it, by day: a cache of their calls' events.

A reserve is in `charges` from the moment that it is made, and in `reserves` until its call reports back. What a run
keeps for its closing phase is in `reserves` alone.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..chain import Row, payload_of
from .sql import Execute, Sql

MARK = b'"accounts"'  # in the payload of a call that is charged to one
RELEASING_KINDS = ("resumed", "finished")

_KEPT = ""  # the key of what is kept for a closing phase
_DAY = 86_400 * 10**6
_CHARGE = """INSERT INTO charges VALUES (?, ?, ?, ?) ON CONFLICT (account, day)
    DO UPDATE SET nanos = charges.nanos + excluded.nanos, tokens = charges.tokens + excluded.tokens"""
_RESERVE = """INSERT INTO reserves VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run_id, key, account)
    DO UPDATE SET day = excluded.day, nanos = excluded.nanos, tokens = excluded.tokens"""
# A closing phase's call draws on what was kept for it.
_DRAW = """UPDATE reserves SET nanos = CASE WHEN nanos > ? THEN nanos - ? ELSE 0 END,
    tokens = CASE WHEN tokens > ? THEN tokens - ? ELSE 0 END WHERE run_id = ? AND key = ? AND account = ?"""
_SPENT = "SELECT coalesce(sum(nanos), 0), coalesce(sum(tokens), 0) FROM charges WHERE account = ? AND day >= ?"

Amount = tuple[int, int]  # billionths of a dollar, and tokens


class Reserve(NamedTuple):
    """Of a call that has not reported back."""

    run_id: str
    key: str
    nanos: int
    tokens: int


class Balance(NamedTuple):
    spent: Amount  # this period, with the reserves
    kept: Amount  # by other runs, for their closing phases
    reserves: Sequence[Reserve] = ()


def first_day(per: str, now: int) -> int:
    """Of the period that holds this time, in days since 1970 in UTC."""
    today = now // _DAY
    return today if per == "day" else today + 1 - datetime.fromtimestamp(now // 10**6, UTC).day if per == "month" else 0


def is_changed_by(row: Row) -> bool:
    return row.kind in RELEASING_KINDS or (row.kind.startswith(("call_", "erased")) and MARK in row.payload)


def index(execute: Execute, row: Row) -> None:
    if row.kind == "erased":  # met only in a rebuild, since erasing leaves the charges as they are
        for name, charges in payload_of(row)["accounts"].items():
            _lock(execute, name, charges.get("per", ""))
            for day in charges.get("days", ()):
                execute(_CHARGE, name, *day)
        return
    if row.kind in RELEASING_KINDS:  # a dead holder's reserves stay spent
        execute("DELETE FROM reserves WHERE run_id = ? AND (key != ? OR ?)", row.run_id, _KEPT, row.kind != "resumed")
        return
    call: dict[str, Any] = payload_of(row)
    nanos, tokens, day = call.get("nanos", 0), call.get("tokens", 0), row.at // _DAY
    for name, per in sorted(call.get("accounts", {}).items()):  # one order for all, so no deadlock
        place = row.run_id, call["key"], name
        if row.kind == "call_started":
            _lock(execute, name, per)
            if kept := call.get("kept"):
                execute(_RESERVE, row.run_id, _KEPT, name, day, *kept)
            else:
                execute(_DRAW, nanos, nanos, tokens, tokens, row.run_id, _KEPT, name)
            if not call.get("child"):  # whose own calls are charged
                execute(_RESERVE, *place, day, nanos, tokens)
                execute(_CHARGE, name, day, nanos, tokens)
        else:
            taken = execute("DELETE FROM reserves WHERE run_id = ? AND key = ? AND account = ? RETURNING *", *place)
            began, *reserve = taken[0][3:] if taken else (day, 0, 0)
            execute(_CHARGE, name, began, nanos - reserve[0], tokens - reserve[1])


def _lock(execute: Execute, name: str, per: str) -> None:
    execute("INSERT INTO accounts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET per = excluded.per", name, per)


def locked_balances(
    execute: Execute, run_id: str, accounts: Mapping[str, str], now: int, with_reserves: bool
) -> dict[str, Balance]:
    """Nobody else can reserve from these accounts until the transaction ends."""
    for name, per in sorted(accounts.items()):
        _lock(execute, name, per)
    reserves = {
        name: _reserves(execute, name) if with_reserves else () for name in accounts
    }  # first: one may be settled
    return {
        name: _balance(execute, run_id, name, per, now)._replace(reserves=reserves[name])
        for name, per in accounts.items()
    }


def _reserves(execute: Execute, name: str) -> list[Reserve]:
    found = execute("SELECT run_id, key, nanos, tokens FROM reserves WHERE account = ? AND key != ?", name, _KEPT)
    return [Reserve(*row) for row in found]


def _balance(execute: Execute, run_id: str, name: str, per: str, now: int) -> Balance:
    kept = "SELECT coalesce(sum(nanos), 0), coalesce(sum(tokens), 0) FROM reserves"
    found = execute(_SPENT, name, first_day(per, now))
    found += execute(f"{kept} WHERE account = ? AND key = ? AND run_id != ?", name, _KEPT, run_id)
    spent, held_back = ((int(nanos), int(tokens)) for nanos, tokens in found or [(0, 0), (0, 0)])
    return Balance(spent, held_back)


class Accounts:
    def __init__(self, sql: Sql) -> None:
        self._select = sql.select

    def period(self, name: str) -> str:
        """As the last run to use the account gave it."""
        return next((per for (per,) in self._select("SELECT per FROM accounts WHERE name = ?", name)), "")

    def balance(self, run_id: str, name: str, per: str, now: int) -> Balance:
        return _balance(self._select, run_id, name, per, now)

    def reserves(self, name: str) -> list[Reserve]:
        return _reserves(self._select, name)

"""loopledger at its defaults."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, stop


class State(BaseModel):
    n: int = 0
    text: str = ""
    items: list[str] = []


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    def step(state: State, ctx: Context[State]) -> dict[str, Any]:
        text = work(state.n)
        return {"n": state.n + 1, "items": [*state.items, text]} if growing else {"n": state.n + 1, "text": text}

    loop = Loop("bench", state=State, stop=[stop.max_iterations(10**9)])
    for name in ("one", "two", "three", "four", "five"):
        step.__name__ = name
        loop.phase(step)
    Ledger(path).run(loop, id="bench")


def read(path: str) -> int:
    return sum(1 for _ in Ledger(path, readonly=True).events("bench"))

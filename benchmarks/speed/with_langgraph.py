"""LangGraph with its SQLite checkpointer, in the `sync` mode that saves each step before the next."""

import operator
import sqlite3
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

NAMES = ["one", "two", "three", "four", "five"]
CONFIG = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10**9}


class State(TypedDict):
    n: int
    text: str
    items: Annotated[list[str], operator.add]


def saver(path: str) -> SqliteSaver:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return SqliteSaver(connection)


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    def step(state: State) -> dict[str, Any]:
        text = work(state["n"])
        return {"n": state["n"] + 1, "items": [text]} if growing else {"n": state["n"] + 1, "text": text}

    builder, store = StateGraph(State), saver(path)
    builder.add_edge(START, NAMES[0])
    for name, following in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True):
        builder.add_node(name, step).add_edge(name, following)
    builder.compile(checkpointer=store).invoke(None if store.get(CONFIG) else {"n": 0}, CONFIG, durability="sync")


def read(path: str) -> int:
    return sum(1 for _ in saver(path).list(CONFIG))

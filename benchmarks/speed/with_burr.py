"""Burr with its SQLite persister, which commits after each action."""

import sqlite3
from collections.abc import Callable

from burr.core import ApplicationBuilder, State, action
from burr.core.persistence import SQLitePersister

NAMES = ["one", "two", "three", "four", "five"]


def persister(path: str) -> SQLitePersister:
    connection = sqlite3.connect(path)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    store = SQLitePersister(path, connection=connection)
    store.initialize()
    return store


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    @action(reads=["n", "items"], writes=["n", "items" if growing else "text"])
    def step(state: State) -> State:
        text = work(state["n"])
        return (
            state.update(n=state["n"] + 1).append(items=text) if growing else state.update(n=state["n"] + 1, text=text)
        )

    store = persister(path)
    app = (
        ApplicationBuilder()
        .with_actions(**dict.fromkeys(NAMES, step))
        .with_transitions(*zip(NAMES, NAMES[1:] + NAMES[:1], strict=True))
        .with_identifiers(app_id="bench")
        .initialize_from(store, True, default_state={"n": 0, "items": []}, default_entrypoint="one")
        .with_state_persister(store)
        .build()
    )
    while True:
        app.step()


def read(path: str) -> int:
    store = persister(path)
    last = store.load(None, "bench")["sequence_id"]
    return sum(bool(store.load(None, "bench", sequence_id=number)) for number in range(last + 1))

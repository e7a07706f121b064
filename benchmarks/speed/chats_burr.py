"""Burr with its async persisters: one aiosqlite connection for all runs, or a pool of asyncpg's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiosqlite
import asyncpg
from burr.core import ApplicationBuilder, Result, State, action, default, expr
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
from burr.integrations.persisters.b_asyncpg import AsyncPostgreSQLPersister
from chats import CONNECTIONS, Chat, Messages, Model, message


@asynccontextmanager
async def engine(place: str, model: Model, turns: int) -> AsyncIterator[Chat]:
    if "://" in place:
        store = AsyncPostgreSQLPersister(pool=await asyncpg.create_pool(place, max_size=CONNECTIONS))
    else:
        connection = await aiosqlite.connect(place)
        await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        store = AsyncSQLitePersister(connection)
    await store.initialize()

    @action(reads=["messages"], writes=["messages"])
    async def turn(state: State) -> State:
        return state.append(messages=message(await model(state["messages"])))

    async def chat(name: str) -> Messages:
        app = await (
            ApplicationBuilder()
            .with_actions(turn=turn, end=Result("messages"))
            .with_transitions(("turn", "turn", expr(f"len(messages) < {turns}")), ("turn", "end", default))
            .with_identifiers(app_id=name, partition_key="bench")
            .initialize_from(store, True, default_state={"messages": []}, default_entrypoint="turn")
            .with_state_persister(store)
            .abuild()
        )
        _, _, state = await app.arun(halt_before=["end"])
        return state["messages"]

    yield chat

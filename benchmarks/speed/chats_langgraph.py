"""LangGraph with its async checkpointers, in the `sync` mode that saves each step before the next."""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

import aiosqlite
from chats import CONNECTIONS, Chat, Messages, Model, message
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool


class State(TypedDict):
    messages: Annotated[Messages, operator.add]


@asynccontextmanager
async def engine(place: str, model: Model, turns: int) -> AsyncIterator[Chat]:
    if "://" in place:
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = AsyncConnectionPool(place, max_size=CONNECTIONS, kwargs=settings, open=False)
        await pool.open()
        store = AsyncPostgresSaver(pool)
    else:
        connection = await aiosqlite.connect(place)
        await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        store = AsyncSqliteSaver(connection)
    await store.setup()

    async def turn(state: State) -> State:
        return {"messages": [message(await model(state["messages"]))]}

    async def route(state: State) -> str:  # a plain function would be run in a thread
        return "turn" if len(state["messages"]) < turns else END

    builder = StateGraph(State).add_node(turn).add_edge(START, "turn").add_conditional_edges("turn", route)
    graph = builder.compile(checkpointer=store)

    async def chat(name: str) -> Messages:
        config = {"configurable": {"thread_id": name}, "recursion_limit": 10**9}
        return (await graph.ainvoke({"messages": []}, config, durability="sync"))["messages"]

    yield chat

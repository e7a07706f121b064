"""DBOS with an async workflow and step, on SQLite put in WAL mode like the others, or on PostgreSQL."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chats import Chat, Messages, Model, message
from dbos import DBOS, SetWorkflowID


@asynccontextmanager
async def engine(place: str, model: Model, turns: int) -> AsyncIterator[Chat]:
    if "://" not in place:
        sqlite3.connect(place).execute("PRAGMA journal_mode = WAL").connection.close()
        place = f"sqlite:///{place}"
    DBOS(config={"name": "bench", "system_database_url": place, "log_level": "ERROR"})
    step = DBOS.step()(model)

    @DBOS.workflow()
    async def workflow() -> Messages:
        messages: Messages = []
        for _ in range(turns):
            messages.append(message(await step(messages)))
        return messages

    async def chat(name: str) -> Messages:
        with SetWorkflowID(name):
            return await workflow()

    DBOS.launch()
    yield chat

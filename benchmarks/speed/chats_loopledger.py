"""loopledger at its defaults, under a budget, so that each turn also commits a reserve and a result."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from chats import Chat, Messages, Model, message
from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, effect, stop


class State(BaseModel):
    messages: Messages = []


@asynccontextmanager
async def engine(place: str, model: Model, turns: int) -> AsyncIterator[Chat]:
    paid = effect(model, reserve=0.01)
    loop = Loop("chat", state=State, stop=[stop.max_iterations(turns), stop.budget(usd=1000)])

    @loop.phase
    async def turn(state: State, ctx: Context[State]) -> dict[str, Any]:
        return {"messages": [*state.messages, message(await ctx.acall(paid, state.messages))]}

    async def chat(name: str) -> Messages:
        return (await ledger.arun(loop, id=name)).state.messages

    with Ledger(place) as ledger:
        yield chat

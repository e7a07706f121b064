"""A support agent for many customers: a web service, and workers that run its tickets. See `docs/workers.md`.

    python examples/approval_service.py support.db 8000                       the web service
    loopledger worker examples/approval_service.py:ticket --db support.db     a worker; start as many as you like

Any of them can be killed at any moment. The service has no log-in, so it listens on loopback alone.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from loopledger.engine import Chunk, Context, Ledger, LedgerError, Loop, effect, emit, stop

DAILY_CAP = 0.50  # dollars of model calls, for each customer


async def ask_model(prompt: str) -> str:
    """Stands for a slow, paid call to a language model, which writes its reply word by word."""
    words = f"[model] {prompt}".split(" ")
    for place, word in enumerate(words):
        await asyncio.sleep(0.2 / len(words))
        emit(f" {word}" if place else word)
    return " ".join(words)


async def pay_refund(ticket_id: str) -> str:
    """Stands for a payment, which must never be made twice."""
    return f"Refund paid for {ticket_id}."


model, refund = effect(ask_model, reserve=0.05, retries=2), effect(pay_refund, at_most_once=True)


class Inquiry(BaseModel):
    complaint: str
    finding: str = ""


inquiry = Loop("inquiry", state=Inquiry, stop=[stop.max_iterations(1)])


@inquiry.phase
async def look_up_order(state: Inquiry, ctx: Context[Inquiry]) -> dict[str, Any]:
    return {"finding": await ctx.acall(model, f"Look up the order behind: {state.complaint}")}


class Ticket(BaseModel):
    approval_seconds: float = 3600
    idle_seconds: float = 86_400
    chat: list[str] = []
    summary: str = ""


ticket = Loop("ticket", state=Ticket, ends=["solved", "abandoned"])


@ticket.phase
async def listen(state: Ticket, ctx: Context[Ticket]) -> dict[str, Any] | None:
    text = await ctx.areceive("customer", str, timeout=state.idle_seconds, default="")
    if text.lower() in ("", "thanks"):
        return ctx.finish("solved" if text else "abandoned")
    return {"chat": [*state.chat, text]}


@ticket.phase
async def reply(state: Ticket, ctx: Context[Ticket]) -> dict[str, Any]:
    text = state.chat[-1]
    if "refund" not in text.lower():
        return {"chat": [*state.chat, await ctx.acall(model, f"Reply to: {text}")]}
    found = await ctx.achild(inquiry, {"complaint": text}, budget=0.10)
    evidence = {"finding": found.state.finding}
    approved = await ctx.aask("Refund this order?", bool, timeout=state.approval_seconds, default=False, data=evidence)
    return {"chat": [*state.chat, await ctx.acall(refund, ctx.run_id) if approved else "The refund was not approved."]}


@ticket.closing(reserve=0.05)
async def sum_up(state: Ticket, ctx: Context[Ticket]) -> dict[str, Any]:
    return {"summary": await ctx.acall(model, f"Sum up {len(state.chat)} messages of a ticket that ended {ctx.reason}")}


def service(ledger: Ledger) -> Starlette:
    """It only writes to the ledger and reads from it. The workers do the rest."""

    def id_of(request: Request) -> str:
        return "{customer}/{name}".format(**request.path_params)

    def described(request: Request) -> dict[str, Any]:
        run = ledger.get(id_of(request))
        questions = [{"id": each.id, "text": each.text, "data": each.data} for each in run.questions]
        spent = {"ticket": run.spent.usd, "customer": ledger.account(request.path_params["customer"]).usd}
        return {"status": run.status, "reason": run.reason, "state": run.state, "questions": questions, "spent": spent}

    async def show(request: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(described, request))

    async def start(request: Request) -> Response:
        customer, settings = request.path_params["customer"], await request.json()
        cap = stop.account(customer, usd=DAILY_CAP, per="day")
        await asyncio.to_thread(ledger.start, ticket, settings, id=id_of(request), stop=[cap], bank=customer)
        return await show(request)

    async def write(request: Request) -> Response:
        body = await request.json()
        await asyncio.to_thread(ledger.send, id_of(request), "customer", body["text"], key=body.get("key"))
        return await show(request)

    async def answer(request: Request) -> Response:
        body = await request.json()
        await asyncio.to_thread(ledger.answer, id_of(request), body["value"], body.get("question"), by="support")
        return await show(request)

    async def cancel(request: Request) -> Response:
        await asyncio.to_thread(ledger.cancel, id_of(request))
        return await show(request)

    async def events(request: Request) -> Response:
        async def lines() -> AsyncIterator[str]:
            async for item in ledger.astream(id_of(request), after=int(last) if last.isdecimal() else 0):
                if isinstance(item, Chunk):  # a page clears a call's text when its attempt changes
                    yield f"data: {json.dumps(asdict(item))}\n\n"
                else:
                    event = {"seq": item.seq, "kind": item.kind, "iteration": item.iteration}
                    yield f"id: {item.seq}\ndata: {json.dumps(event)}\n\n"

        last = request.headers.get("last-event-id", "")  # a browser sends it when it connects again
        await show(request)  # an unknown id is refused before the stream begins
        return StreamingResponse(lines(), media_type="text/event-stream")

    async def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    path = "/{customer}/tickets/{name}"
    routes = [
        Route(path, show),
        Route(path, start, methods=["PUT"]),
        Route(path, cancel, methods=["DELETE"]),
        Route(f"{path}/messages", write, methods=["POST"]),
        Route(f"{path}/answer", answer, methods=["POST"]),
        Route(f"{path}/events", events),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys([LedgerError, json.JSONDecodeError, KeyError], refuse)
    )


if __name__ == "__main__":
    with Ledger(sys.argv[1]) as ledger:
        uvicorn.run(service(ledger), host="127.0.0.1", port=int(sys.argv[2]), timeout_graceful_shutdown=1)

"""A web service that embeds the engine: it streams a run's progress, cancels it, and waits for an approval.

    pip install starlette uvicorn
    python examples/approval_service.py service.db 8000

    curl -X PUT localhost:8000/acme/runs/spring -d '{"goal": 40}'     start a run
    curl localhost:8000/acme/runs/spring/events                       stream its steps
    curl localhost:8000/acme/runs/spring                              see its question
    curl localhost:8000/acme/runs/spring/answer -d '{"question": "q…", "value": true}'
    curl -X DELETE localhost:8000/acme/runs/spring                    cancel it

It can be stopped or killed at any moment. It has no log-in, so it listens on loopback alone.
"""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from loopledger.engine import Context, Ledger, LedgerError, Loop, effect, stop


class Pricing(BaseModel):
    goal: float
    price: float = 10


async def trial(price: float) -> float:
    """Stands for a slow, paid experiment. Gives the profit at a price."""
    await asyncio.sleep(0.05)
    return price * max(0, 4 - price / 12)


loop = Loop("pricing", state=Pricing, ends=["approved"], stop=[stop.budget(usd=5), stop.max_iterations(200)])


@loop.phase
async def experiment(state: Pricing, ctx: Context[Pricing]) -> dict[str, Any]:
    prices = [state.price - 1, state.price + 1]
    profits = await asyncio.gather(*(ctx.acall(effect(trial, reserve=0.01), price) for price in prices))
    profit, price = max(zip(profits, prices, strict=True))
    ctx.observe(score=profit)
    if profit >= state.goal and ctx.ask(f"Set the price to {price:g}?", bool):
        ctx.finish("approved")
    return {"price": price}


def service(ledger: Ledger) -> Starlette:
    running: set[asyncio.Task[Any]] = set()

    def go_on(run_id: str) -> None:
        task = asyncio.create_task(ledger.arun(loop, id=run_id))
        running.add(task)
        task.add_done_callback(running.discard)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncGenerator[None]:
        for run in ledger.list(status="interrupted") + ledger.list(status="paused"):
            go_on(run.id)
        yield
        for task in running:
            task.cancel()  # which pauses its run
        await asyncio.gather(*running, return_exceptions=True)

    def id_of(request: Request) -> str:
        return "{customer}/{name}".format(**request.path_params)

    async def show(request: Request) -> Response:
        run = await asyncio.to_thread(ledger.get, id_of(request))
        question = run.question and {"id": run.question.id, "text": run.question.text}
        return JSONResponse({"status": run.status, "reason": run.reason, "state": run.state, "question": question})

    async def start(request: Request) -> Response:
        customer, initial = request.path_params["customer"], await request.json()
        await asyncio.to_thread(
            ledger.start, loop, initial, id=id_of(request), tags={"customer": customer}, bank=customer
        )
        go_on(id_of(request))
        return await show(request)

    async def answer(request: Request) -> Response:
        body, customer = await request.json(), request.path_params["customer"]
        await asyncio.to_thread(ledger.answer, id_of(request), body["value"], body["question"], by=customer)
        go_on(id_of(request))
        return await show(request)

    async def cancel(request: Request) -> Response:
        await asyncio.to_thread(ledger.cancel, id_of(request))
        return await show(request)

    async def events(request: Request) -> Response:
        async def lines() -> AsyncIterator[str]:
            async for event in ledger.aevents(id_of(request), follow=True):
                yield f"data: {json.dumps({'seq': event.seq, 'kind': event.kind, 'iteration': event.iteration})}\n\n"

        await show(request)  # an unknown id is refused before the stream begins
        return StreamingResponse(lines(), media_type="text/event-stream")

    async def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    path = "/{customer}/runs/{name}"
    routes = [
        Route(path, show),
        Route(path, start, methods=["PUT"]),
        Route(path, cancel, methods=["DELETE"]),
        Route(f"{path}/answer", answer, methods=["POST"]),
        Route(f"{path}/events", events),
    ]
    handlers = dict.fromkeys([LedgerError, json.JSONDecodeError, KeyError], refuse)
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers)


if __name__ == "__main__":
    with Ledger(sys.argv[1]) as ledger:
        uvicorn.run(service(ledger), host="127.0.0.1", port=int(sys.argv[2]), timeout_graceful_shutdown=1)

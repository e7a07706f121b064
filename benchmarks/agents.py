"""What the pydantic-ai adapter adds to a turn, beside that framework's DBOS integration, and what a watcher costs.

    python benchmarks/agents.py [--folder /dev/shm] [--postgres URL]

A turn is a request and a tool call, to a model that answers at once. Each measurement has a process of its own.
"""

import argparse
import asyncio
import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from loopledger.adapters.pydantic_ai import agent_loop
from loopledger.engine import Context, Ledger, Loop, emit, stop

TURNS, RUNS, ROUNDS, CHUNKS = 20, 10, 5, 10_000


async def respond(messages: list[ModelMessage], _: object) -> ModelResponse:
    turn = len(messages) // 2
    return ModelResponse([TextPart("Done") if turn == TURNS else ToolCallPart("look", {"page": turn})])


async def look(page: int) -> str:
    return f"{page:0200}"


def bare(_: str) -> Callable[[], Awaitable[Any]]:
    agent = Agent(FunctionModel(respond), tools=[look])
    return lambda: agent.run("Go")


def with_loopledger(path: str) -> Callable[[], Awaitable[Any]]:
    agent, ledger = Agent(FunctionModel(respond), tools=[look]), Ledger(path)
    loop = agent_loop(agent, stop=[stop.budget(usd=100)], price=(1, 1), max_tokens=100)
    return lambda: ledger.arun(loop, {"prompt": "Go"})


def with_dbos(path: str) -> Callable[[], Awaitable[Any]]:
    """Its integration records a function tool only if that is a step."""
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    DBOS(config={"name": "agents", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    agent = Agent(FunctionModel(respond), name="agent", tools=[DBOS.step()(look)], capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def answer() -> str:
        return (await agent.run("Go")).output

    DBOS.launch()
    return answer


def cpu_a_turn(prepare: Callable[[str], Callable[[], Awaitable[Any]]], folder: str) -> float:
    async def measure() -> float:
        await run()
        began = time.process_time()
        for _ in range(RUNS):
            await run()
        return (time.process_time() - began) / RUNS / TURNS

    run = prepare(f"{folder}/{secrets.token_hex(4)}.db")
    return asyncio.run(measure())


class Empty(BaseModel):
    pass


streaming = Loop("streaming", state=Empty, stop=[stop.max_iterations(1)])


def write() -> None:
    """Pausing a millisecond for every ten chunks, which is still far faster than any model."""
    for number in range(CHUNKS):
        emit(f"{number} ")
        if number % 10 == 0:
            time.sleep(0.001)


@streaming.phase
def speak(state: Empty, ctx: Context) -> None:
    ctx.call(write)


def watch(where: str, run_id: str) -> bool:
    with Ledger(where, readonly=True) as ledger:
        chunks = [item.value for item in ledger.stream(run_id) if item.kind == "chunk"]
    return chunks == [f"{number} " for number in range(CHUNKS)]


def watching(where: str, pool: ProcessPoolExecutor) -> str:
    times: dict[bool, list[float]] = {True: [], False: []}
    whole = True
    with Ledger(where) as ledger:
        for watched in [True, False] * ROUNDS:
            run_id = ledger.start(streaming).id
            watcher = pool.submit(watch, where, run_id) if watched else None
            time.sleep(0.3)
            began = time.perf_counter()
            ledger.resume(streaming, run_id)
            times[watched].append(time.perf_counter() - began)
            whole &= watcher is None or watcher.result()
    ratio = median(times[True]) / median(times[False])
    return f"{'all' if whole else 'NOT all'} chunks arrived in order; watched, the run takes {ratio:.2f} times as long"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", default="/dev/shm")
    parser.add_argument("--postgres", metavar="URL")
    options: Any = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        seen: dict[Any, list[float]] = {bare: [], with_loopledger: [], with_dbos: []}
        for prepare in [*seen] * ROUNDS:
            with ProcessPoolExecutor(1, spawn) as pool:
                seen[prepare].append(pool.submit(cpu_a_turn, prepare, folder).result())
        alone, ours, theirs = (median(each) * 1e3 for each in seen.values())
        print(f"A turn takes {alone:.1f} ms of CPU. loopledger adds {ours - alone:.1f}, and DBOS {theirs - alone:.1f}")
        with ProcessPoolExecutor(1, spawn) as pool:
            pool.submit(int).result()  # so that its imports are over
            for name, where in {"SQLite": f"{folder}/chunks.db", "PostgreSQL": options.postgres}.items():
                if where:
                    print(f"{name}: {watching(where, pool)}")


if __name__ == "__main__":
    main()

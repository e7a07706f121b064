"""Measures agent turns on one engine once, in this process: `chats.py ENGINE PLACE RUNS`. Prints JSON.

PLACE is a SQLite file or a PostgreSQL URL. Each `chats_*.py` has `engine(place, model, turns)`, which sets the engine
up and gives a function that runs one chat. A turn passes the chat so far to `model`, appends the reply, and is saved
before the next begins.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from importlib import import_module

from contender import report

TURNS = 20
CONNECTIONS = 20  # in a peer's pool on PostgreSQL, which is DBOS's default

Messages = list[dict[str, str]]
Model = Callable[[Messages], Awaitable[str]]
Chat = Callable[[str], Awaitable[Messages]]


def reply(messages: Messages) -> str:
    return f"{len(messages):0200}"


def message(content: str) -> dict[str, str]:
    return {"role": "assistant", "content": content}


async def main(engine: str, place: str, runs: int) -> None:
    threads: list[int] = []

    async def model(messages: Messages) -> str:
        threads.append(threading.active_count())
        await asyncio.sleep(0.02)
        return reply(messages)

    async with import_module(f"chats_{engine}").engine(place, model, TURNS) as chat:
        expected = await chat("warm-up")
        began, cpu = time.perf_counter(), time.process_time()
        chats = await asyncio.gather(*(chat(f"chat-{number}") for number in range(runs)))
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        assert len(expected) == TURNS and chats == [expected] * runs and len(threads) == (runs + 1) * TURNS
        report(rate=runs * TURNS / seconds, cpu=1e6 * cpu / (runs * TURNS), threads=max(threads))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))

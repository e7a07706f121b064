"""A worker in a process of its own."""

from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from typing import Any

from pydantic import BaseModel

from loopledger.engine import Ledger, Loop


class Empty(BaseModel):
    pass


def _work(where: str, loop: Loop[Any]) -> None:
    with Ledger(where) as ledger:
        ledger.work([loop])


def start_worker(where: str, loop: Loop[Any]) -> BaseProcess:
    worker = get_context("fork").Process(target=_work, args=(where, loop), daemon=True)
    worker.start()
    return worker

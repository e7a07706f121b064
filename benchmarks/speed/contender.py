"""Measures one engine once, in this process: `contender.py ENGINE JOB FILE STEPS`. Prints JSON.

Each `with_*.py` has `run(path, work, growing)`, which starts or resumes a loop of five phases and never returns, and
`read(path)`, which reads its history and counts the records. Each step calls `work` with its number and stores the
result. The process then dies in `work`, so what is resumed is always a crashed run.
"""

import json
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

WARM_UP = 200  # steps that are not timed, in which each engine does what it does only once


def report(**figures: float) -> NoReturn:
    print(json.dumps(figures), flush=True)
    os._exit(0)


class Reached(BaseException):
    pass


def warm_up(module: Any, path: str) -> None:
    """Resume a copy once, so that what an engine sets up on first use is done."""

    def work(number: int) -> str:
        raise Reached

    with suppress(Reached):
        module.run(os.path.join(os.path.dirname(path), "copy", "bench.db"), work, False)


def main(engine: str, job: str, path: str, steps: int) -> None:
    module = import_module(f"with_{engine}")
    if job == "resume-again":
        warm_up(module, path)
    began = time.perf_counter()
    if job == "read":
        report(rate=module.read(path) / (time.perf_counter() - began))

    def work(number: int) -> str:
        nonlocal began
        if number == steps:
            seconds = time.perf_counter() - began
            report(seconds=seconds, rate=(steps - WARM_UP) / seconds)
        if number == WARM_UP and not job.startswith("resume"):
            began = time.perf_counter()
        return f"{number:0200}"

    module.run(path, work, job == "grow")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))

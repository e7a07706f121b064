"""Connects to the Dask scheduler that `--scheduler` names."""

import logging
from collections.abc import Generator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib import import_module

from ...engine import BadInput
from ...loops.extras import needs_extra


@contextmanager
def connect(address: str) -> Generator[Executor]:
    """An executor on the Dask scheduler at this address."""
    with needs_extra("dask"):
        distributed = import_module("distributed")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        advice = "Start one with `dask scheduler`, and give its address as tcp://HOST:PORT."
        raise BadInput(f"cannot reach a Dask scheduler at {address}: {error}. {advice}") from None
    chatter = logging.getLogger("distributed.client")
    level = chatter.level
    chatter.setLevel(logging.CRITICAL)  # it logs tracebacks for a lost scheduler, which the run reports in a line
    try:
        with client:
            yield client.get_executor()
    finally:
        chatter.setLevel(level)

"""`ctx.map` on a Dask cluster, where every attempt that is made must also be one that was reserved.

Dask runs a task again, unasked, when its worker dies or its result is lost. So each attempt has one ticket, kept on the
scheduler, and a worker must take it before it calls the function. A second run finds the ticket gone and only reports
that. The runner then counts the lost attempt as spent, and reserves another if the budget allows.
"""

import logging
import pickle
import secrets
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ...events.errors import BadInput, LedgerError, require
from .call import Call
from .failure import ExecutorFault

_DIED = "the Dask worker that had it died"

_logger = logging.getLogger("loopledger")


class WorkerLost(BrokenExecutor):
    """The attempt began, and its result will never come."""


@dataclass(repr=False)  # a worker logs a failed task, and the arguments may be secret
class _Task:
    ticket: str
    pickled: bytes  # opaque, so that the scheduler needs none of the user's code

    def __call__(self) -> Any:
        attempt = pickle.loads(self.pickled)
        worker = _dask().get_worker()  # its own line to the scheduler, where `Queue` would start a client in it
        try:
            taken = _dask().utils.sync(worker.loop, worker.scheduler.queue_get, name=self.ticket, batch=True)
        except OSError:  # the worker is on its way out
            taken = None
        if not taken:
            raise WorkerLost(_DIED)
        return attempt()


class Cluster:
    def __init__(self, client: Any, options: dict[str, Any]) -> None:
        self._client, self._options = client, options
        self._warned = False

    def check(self, calls: Sequence[Call]) -> None:
        if calls and calls[0].effect.at_most_once:
            raise BadInput(
                f"{calls[0].effect.name} is at_most_once, so it cannot go to Dask, which runs a task again when its "
                "worker dies. Call it with ctx.call, or map it on a thread pool."
            )
        if self._client.asynchronous:
            raise BadInput("ctx.map needs a blocking Dask client. Make it without asynchronous=True.")

    def threads(self) -> int:
        """At least 1, so that there is a call to wait for workers, or to find out that the scheduler is gone."""
        try:
            count = sum(self._client.nthreads().values())
        except Exception:
            return 1
        if not count and not self._warned:
            self._warned = True
            _logger.warning("The Dask cluster has no workers. Waiting for one.")
        return count or 1

    def attempt(self, call: Call) -> Any:
        import cloudpickle  # pyright: ignore[reportMissingTypeStubs]

        pickled = call.pickled(cloudpickle.dumps, "a Dask worker")  # pyright: ignore[reportUnknownMemberType, reportUnknownArgumentType]
        name = call.effect.name
        key, began = f"loopledger-{secrets.token_hex(16)}", False
        try:
            with closing(_dask().Queue(key, self._client)) as ticket:
                ticket.put(True)
                # A key of its own, or Dask would merge equal tasks. Retries are the effect's business.
                future = self._client.submit(_Task(key, pickled), key=key, **self._options | {"retries": 0})
                began = True
                try:
                    return future.result()
                except Exception as raised:
                    if future.status != "error":
                        raise
                    error, began = raised, not ticket.get(batch=True)
        except Exception as problem:
            why = f"the Dask cluster did not see {name} through ({problem!r:.200}). Check it, then resume."
            raise ExecutorFault(LedgerError(why), began) from problem
        if isinstance(error, _dask().KilledWorker):
            error = WorkerLost(_DIED)
        if not began and not isinstance(error, WorkerLost):
            why = f"Dask could not start {name} ({error!r:.200}). Install loopledger on the scheduler and the workers"
            why += ", and the function's code on the workers, then resume."
            raise ExecutorFault(BadInput(why), began) from error
        raise error


def cluster_of(executor: Any) -> Cluster | None:
    """The cluster behind a Dask client or its `get_executor()`."""
    if "distributed" in sys.modules:
        if isinstance(executor, _dask().Client):
            return Cluster(executor, {})
        if isinstance(executor, _dask().cfexecutor.ClientExecutor):
            return Cluster(executor._client, executor._kwargs)
    return None


def _dask() -> Any:
    return require("distributed", extra="dask")

"""The one table of the kinds of event. The machine, the fold, the listings and the tools all read it.

To add a way for a run to halt, add its model, a row here with its status, and its wording in the tools.
"""

from typing import Literal, NamedTuple

from . import models

# No event leads to `interrupted`: that is a running run whose process has died.
Status = Literal["running", "paused", "ready", "waiting", "sleeping", "interrupted", "failed", "finished"]


class Kind(NamedTuple):
    model: type[models.Event]
    trigger: str  # of the machine
    status: Status | None = None  # that it leads to; None leaves the run as it is
    halts: bool = False  # its runner stops working on the run
    during: Literal["running", "unfinished"] = "running"  # when it may happen
    first: bool = False  # it is the first event under its run's id
    redefines: bool = False  # the run may have other phases, ends or limits after it
    version: int = 2  # raise it whenever the model changes, and say in `upgrades.py` how to read the old one


KINDS: dict[str, Kind] = {
    "started": Kind(models.Started, "start", "running", first=True, redefines=True),
    "step": Kind(models.Step, "goto"),
    "call_started": Kind(models.CallStarted, "call"),
    "call_finished": Kind(models.CallFinished, "settle", during="unfinished"),
    "asked": Kind(models.Asked, "open"),
    "slept": Kind(models.Slept, "open"),
    "listened": Kind(models.Listened, "open"),
    "answered": Kind(models.Answered, "resolve", during="unfinished"),
    "received": Kind(models.Received, "resolve", during="unfinished"),
    "expired": Kind(models.Expired, "resolve", during="unfinished"),
    "waiting": Kind(models.Waiting, "wait", "waiting", halts=True),
    "sleeping": Kind(models.Sleeping, "sleep", "sleeping", halts=True),
    "queued": Kind(models.Queued, "queue", "ready", halts=True, during="unfinished"),
    "paused": Kind(models.Paused, "pause", "paused", halts=True, during="unfinished"),
    "failed": Kind(models.Failed, "fail", "failed", halts=True, during="unfinished"),
    "resumed": Kind(models.Resumed, "resume", "running", during="unfinished"),
    "revised": Kind(models.Revised, "revise", during="unfinished", redefines=True),
    "forked": Kind(models.Forked, "fork", "paused", during="unfinished", first=True, redefines=True),
    "closing": Kind(models.Closing, "close"),
    "finished": Kind(models.Finished, "end", "finished", halts=True),
    "erased": Kind(models.Erased, "erase"),
}

KIND_OF: dict[type[models.Event], str] = {kind.model: name for name, kind in KINDS.items()}
FIRST_KINDS = tuple(name for name, kind in KINDS.items() if kind.first)
# The statuses from which a run that has halted can be resumed, and those of them that it leaves by itself.
HALTED: frozenset[Status] = frozenset(
    kind.status for kind in KINDS.values() if kind.halts and kind.status and kind.status != "finished"
)
WAITS: frozenset[Status] = frozenset({"waiting", "sleeping"})


def status_after(event: models.Event) -> Status | None:
    return KINDS[event.also or event.kind].status

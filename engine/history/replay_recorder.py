"""Answers a replayed phase from the record, and reports whatever it asks for that is not there."""

from collections.abc import Callable
from typing import Any

from ...events.models import Mark
from ...events.values.delta import difference
from ...events.values.masking import Secrets
from ...events.values.tree import Tree, decode
from ...projections import LoopState
from ...projections.open_step import Resolution
from ..calls.call import Call
from ..calls.recorder import Attempt, Recorder
from ..calls.runtime import Runtime
from ..calls.scope import Branch, Scope
from ..calls.waits import Waitable
from .reader import Reader


class Differs(BaseException):
    """Takes control out of a phase that has done something else than the record says."""

    def __init__(self, path: str, recorded: Any, replayed: Any, seq: int | None = None) -> None:
        self.path, self.recorded, self.replayed, self.seq = path, recorded, replayed, seq


class ReplayRuntime(Runtime):
    replaying = True

    def __init__(self, view: LoopState, reader: Reader, deps: Any) -> None:
        super().__init__(view, reader, Secrets(), deps, None)
        self.recorded: dict[str, tuple[int, str, Tree]] = {}  # the phase's own calls: seq, name and arguments, by key
        self.last_marks: list[Mark] = []  # those that the step event itself holds

    def recorded_marks(self, within: str) -> list[Mark]:
        marks = [*super().recorded_marks(within), *self.last_marks]
        return marks[max((at + 1 for at, mark in enumerate(marks) if mark[0] == "reset"), default=0) :]


class ReplayRecorder(Recorder):
    def __init__(self, runtime: ReplayRuntime) -> None:
        super().__init__(runtime)
        self._recorded = runtime.recorded
        self.unanswered: Differs | None = None  # what the phase is left waiting for, if it halts

    async def make(self, branch: Branch, call: Call, attempt: Attempt) -> None:
        if self.is_answered(call):
            return
        differs = self._difference(call)
        if call.key in self.view.open_step.calls or self.was_asked_before(call.scope, call.key):
            await self._never(branch, differs)
        raise branch.scope.halt(differs)

    def _difference(self, call: Call) -> Differs:
        unused = [entry for key, entry in self._recorded.items() if key not in self.asked]
        name, arguments = call.effect.name, decode(call.arguments)
        for seq, recorded_name, recorded in unused:
            if recorded_name == name and (found := difference(decode(recorded), arguments, f"call.{name}")):
                return Differs(*found, seq)
        return Differs("call", unused[0][1] if unused else None, name, unused[0][0] if unused else None)

    async def _never(self, branch: Branch, differs: Differs) -> None:
        """The phase gave it up or left it behind, and should again."""
        self.unanswered = differs
        await branch.park(["never"])

    async def resolve(self, branch: Branch, wait: Waitable, refused: str | None) -> Resolution:
        differs = Differs(type(wait).__name__.lower(), None, getattr(wait, "text", wait.seconds))
        if self.was_asked_before(branch.scope, wait.id):
            await self._never(branch, differs)
        raise branch.scope.halt(differs)

    async def doubt(self, branch: Branch, key: str, note: str = "") -> None:
        raise branch.scope.halt(Differs("question", None, note.strip()))

    def first_reading(self, scope: Scope, key: str, look: Callable[[], Tree]) -> Tree:
        if key in self.runtime.readings:
            return self.runtime.readings[key]
        if self.was_asked_before(scope, key):  # an `arecall` that was never handed over
            return []
        raise scope.halt(Differs("reading", None, key.partition(".")[0].partition(":")[0]))

    def look_in_cache(self, call: Call, entries: dict[str, int]) -> int | None:
        """A hit is on record as a reading, unless its result is from before fingerprints."""
        return entries.get("")

"""Turns a run's experiences into lessons as it ends."""

from collections.abc import Callable, Iterable

from ...events.models import Finished, Memory
from ...events.values.masking import Secrets
from ...projections import LoopState, dream
from ..context import stored_memory
from ..store import RunStore
from .definition import known_loop

Dream = Callable[[Iterable[Memory]], Iterable[Memory]]


def dream_of(view: LoopState) -> Dream | None:
    """For whoever ends a run without being given its loop. A function of the loop's own must be in this process."""
    if view.definition.dreams == "standard":
        return dream
    return loop.dream if (loop := known_loop(view.definition)) else None


def with_lessons(
    store: RunStore, view: LoopState, dream: Dream | None, secrets: Secrets, finished: Finished
) -> Finished:
    if not dream:
        return finished
    memories = store.bank_of(view).trajectory(view.id)
    dreamt = dream(memory for memory in memories if memory.kind == "experience")
    lessons = [stored_memory(lesson, n, secrets) for n, lesson in enumerate(dreamt, view.memories + 1)]
    return finished.model_copy(update={"memories": lessons, "bank": view.bank}) if lessons else finished

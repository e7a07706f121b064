"""Turns a run's experiences into lessons as it ends."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from ...events.models import Embedded, Finished, Memory
from ...events.values.masking import Secrets
from ...projections import LoopState, dream
from ..calls.embedding import Embedder, packed, text_of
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
    store: RunStore,
    view: LoopState,
    dream: Dream | None,
    secrets: Secrets,
    finished: Finished,
    embedder: Embedder | None = None,
) -> Finished:
    if not dream:
        return finished
    bank = store.bank_of(view)
    dreamt = dream(memory for memory in bank.trajectory(view.id) if memory.kind == "experience")
    lessons = [stored_memory(lesson, n, secrets) for n, lesson in enumerate(dreamt, view.memories + 1)]
    if not lessons:
        return finished
    embedded = None
    if embedder and embedder.is_local:
        with suppress(Exception):  # a model that cannot be loaded must not keep a run from ending
            embedded = embedder.directly([text_of(lesson) for lesson in lessons])
    if view.definition.embeds and not embedded:
        cited = {number for lesson in lessons for number in lesson.evidence}
        embedded = _from_evidence(lessons, bank.vectors(view.id, cited))
    return finished.model_copy(update={"memories": lessons, "bank": view.bank, "embedded": embedded})


def _from_evidence(lessons: Sequence[Memory], cited: Mapping[int, tuple[str, bytes]]) -> Embedded | None:
    """A run that has ended can pay for no call, so each lesson gets the mean direction of the experiences it cites."""
    import numpy

    if not cited:
        return None
    model, vectors = cited[max(cited)][0], list[str]()
    alike = {number: numpy.frombuffer(each[1], numpy.int8) for number, each in cited.items() if each[0] == model}
    for lesson in lessons:
        if evidence := [alike[number] for number in lesson.evidence if number in alike]:
            lengths = numpy.maximum(numpy.linalg.norm(evidence, axis=1, keepdims=True), 1)
            vectors += packed((numpy.array(evidence) / lengths).mean(axis=0, keepdims=True))
        else:
            vectors.append("")
    return Embedded(model=model, vectors=vectors)

"""The questions that a run is waiting on, with those of its children."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from ..events.storage.inbox import ANSWERS, answer_key
from ..projections import LoopState
from ..projections.open_step import Wait
from .store import RunStore


@dataclass(frozen=True)
class Question:
    """A question that a run is waiting on.

    Attributes:
        id: What to pass to `Ledger.answer` as `question`.
        text: What is asked.
        schema: The JSON Schema that an answer must fit.
        data: The `data` that was given to `ctx.ask`.
        expires: When it times out, if it does.
        run_id: The run that asks, which may be a child.
    """

    id: str
    text: str
    schema: dict[str, Any]
    data: Any
    expires: datetime | None
    run_id: str


class OpenQuestion(NamedTuple):
    id: str  # under which the run that was looked at lists it. Two children may each have a question of one id
    asker: LoopState
    wait: Wait


def open_questions(store: RunStore, view: LoopState, *, check_inbox: bool = False) -> list[OpenQuestion]:
    """Oldest first. The holder of a run that is going may not yet have taken an answer from its inbox."""
    found = [OpenQuestion(wait.id, view, wait) for wait in view.questions]
    if found and (check_inbox or view.status == "running"):
        answered = {message.key for message in store.log.inbox.unread(view.id, ANSWERS)}
        found = [each for each in found if answer_key(each.id, each.wait.seq) not in answered]
    for key in view.spending.children if view.status not in ("finished", "failed") else ():
        if store.exists(child := view.open_step.children[key].id):
            for each in open_questions(store, store.load(child), check_inbox=True):
                found.append(each._replace(id="q" + sha256(f"{each.asker.uid}{each.wait.id}".encode()).hexdigest()[:8]))
    return sorted(found, key=lambda each: each.wait.at) if view.spending.children else found

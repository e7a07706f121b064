"""What any process can do to a run without its code: pause it, cancel it or answer it."""

import getpass
import time
from contextlib import suppress
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ...events.errors import BadInput, RunHeld
from ...events.models import Answered, Paused
from ...events.storage.log import Request
from ...events.values.masking import Secrets
from ...events.values.tree import decode
from ...projections import LoopState
from ...projections.endings import CANCEL
from ..store import RunStore
from .journal import Journal, holding
from .schema_check import check_against, tree_of


def cancel(journal: Journal) -> None:
    if journal.view.status != "finished":
        journal.write(CANCEL.event())


def request(store: RunStore, run_id: str, action: Request) -> None:
    """Leave the request for the run's holder, or carry it out if there is none."""
    log = store.log
    status = store.load(run_id).status
    if status == "finished" or (action == "pause" and status != "running"):
        return
    log.holds.request(run_id, action)  # first, so that a runner who is just leaving cannot miss it
    with suppress(RunHeld), holding(log, run_id):
        journal = Journal.open(store, run_id)
        if log.holds.requested(run_id) == "cancel":
            cancel(journal)
        elif journal.view.status == "running":
            journal.write(Paused())


def answer(store: RunStore, run_id: str, value: Any, question: str | None, by: str | None, why: str) -> None:
    question = _open_question(store.load(run_id), question)
    for _ in range(100):  # the runner that asked may still be letting go
        if not store.log.holds.held(run_id):
            break
        time.sleep(0.01)
    with holding(store.log, run_id):
        journal, secrets = Journal.open(store, run_id), Secrets()
        _open_question(journal.view, question)
        asked = journal.view.question
        try:
            plain = to_jsonable_python(value, round_trip=True)
        except (PydanticSerializationError, ValueError) as error:
            raise BadInput(f"an answer must be JSON, or a model, within 100 levels of nesting: {error}") from None
        tree = tree_of(plain, "the answer")  # first, since a schema's check follows any depth
        check_against(decode(asked and asked.answer_schema), plain, f"the answer to question {question}")
        by, why = secrets.mask_text(by or _user()), secrets.mask_text(why)
        journal.write(Answered(question=question, value=secrets.mask(tree), by=by, why=why))


def _open_question(view: LoopState, named: str | None) -> str:
    if view.question is None:
        raise BadInput(f"run {view.id!r} is {view.status}, not waiting for an answer.")
    if named not in (None, view.question.question):
        now = f"{view.question.question}: {view.question.text}"
        raise BadInput(f"run {view.id!r} is not waiting on question {named}, but on {now}")
    return view.question.question


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"

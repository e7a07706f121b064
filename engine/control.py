"""What any process can do to a run without its code: pause it, cancel it, answer it, fork it."""

import getpass
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ..events import BadInput, RunHeld, Secrets, ValueRefused
from ..events.log import Request
from ..events.models import Rule
from ..events.tree import decode, encode, jsonable
from ..projections import LoopState
from .endings import Ending
from .journal import Journal, holding
from .machine import CANCELLED, near
from .opening import checked_seed, new_overrides, new_uid
from .reading import Reader
from .state import refuse_secret

CANCEL = Ending(CANCELLED, "cancel", "It was cancelled.")


def end(journal: Journal, ending: Ending, **fields: Any) -> None:
    if journal.view.status != "finished":
        journal.write("finished", ending._asdict() | fields)


def request(reader: Reader, run_id: str, action: Request) -> None:
    """Leave the request for the run's holder, or carry it out if there is none."""
    log = reader.log
    status = reader.load(run_id).status
    if status == "finished" or (action == "pause" and status != "running"):
        return
    log.request(run_id, action)  # first, so that a runner who is just leaving cannot miss it
    with suppress(RunHeld), holding(log, run_id):
        journal = Journal.open(reader, run_id)
        if log.requested(run_id) == "cancel":
            end(journal, CANCEL)
        elif journal.view.status == "running":
            journal.write("paused", {})


def answer(reader: Reader, run_id: str, value: Any, question: str | None, by: str | None, why: str) -> None:
    question = _open_question(reader.load(run_id), question)
    for _ in range(100):  # the runner that asked may still be letting go
        if not reader.log.held(run_id):
            break
        time.sleep(0.01)
    with holding(reader.log, run_id):
        journal, secrets = Journal.open(reader, run_id), Secrets()
        _open_question(journal.view, question)
        asked = journal.view.question
        try:
            plain = to_jsonable_python(value)
        except (PydanticSerializationError, ValueError) as error:
            raise BadInput(f"an answer must be JSON, or a model: {error}") from None
        tree = _tree_of(plain, "the answer")  # first, since a schema's check follows any depth
        _check_against(decode(asked and asked.answer_schema), plain, f"the answer to question {question}")
        fields = {"question": question, "value": tree, "by": by or _user(), "why": why}
        journal.write("answered", secrets.mask(fields))


def _tree_of(value: Any, path: str) -> Any:
    try:
        return encode(value)
    except ValueRefused as refusal:
        raise refusal.under(path) from None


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


def _check_against(schema: Any, value: Any, what: str) -> None:
    """Without the loop's code, its recorded JSON Schema is all there is to check a value with."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import best_match  # pyright: ignore[reportUnknownVariableType]
    from referencing import Registry

    # An empty registry, so that a schema from someone else's ledger cannot make us fetch a URL.
    validator: Any = Draft202012Validator(schema, format_checker=FormatChecker(), registry=Registry())
    if problem := cast(Any, best_match(validator.iter_errors(value))):
        place = f" at {problem.json_path.removeprefix('$.')}" if problem.absolute_path else ""
        raise BadInput(f"{what} does not fit its type{place}: {problem.message:.300}")


def fork(
    reader: Reader,
    run_id: str,
    new_id: str,
    at: int | None,
    stop: Sequence[Rule],
    state: Mapping[str, Any],
    seed: int | None,
) -> None:
    view = reader.load(run_id, at)
    if view.status == "finished":  # nothing follows an end, so the fork parts just before it
        view = reader.load(run_id, view.seq - 1)
    schema = decode(view.definition.state_schema)
    if "$ref" in schema:  # a model that contains itself
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    changes = {name: _tree_of(value, f"state.{name}") for name, value in state.items()}
    for name, tree in changes.items():
        if name not in view.state:
            raise BadInput(f"the state of run {run_id!r} has no field {name!r}.{near(name, list(view.state))}")
        refuse_secret(Secrets(), f"state.{name}", tree)
    _check_against(schema | {"required": []}, jsonable(dict(state), infinity=float), "the fork's state")
    fields = {
        "uid": new_uid(),
        "parent": {"run_id": view.id, "uid": view.uid, "seq": view.seq, "hash": view.head.hex()},
        "bypassed": [segment.run_id for segment in reader.segments(run_id) if segment.after >= view.seq],
        "overrides": [rule.stored() for rule in new_overrides(view, stop, view.definition.stop)],
        "changes": changes,
        "seed": view.seed if seed is None else checked_seed(seed),
        "tags": view.tags,
    }
    with holding(reader.log, new_id):
        if reader.exists(new_id):
            raise BadInput(f"there is already a run {new_id!r}. Choose another id for the fork.")
        Journal(reader.log, new_id, view).write("forked", fields)

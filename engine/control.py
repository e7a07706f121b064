"""What any process can do to a run without its code: pause it, cancel it, answer it, fork it."""

import datetime
import getpass
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ..events import BadInput, RunHeld, Secrets, ValueRefused
from ..events.log import Request
from ..events.models import Rule
from ..events.tree import decode, encode
from ..events.untagged import jsonable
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
            plain = to_jsonable_python(value, round_trip=True)
        except (PydanticSerializationError, ValueError) as error:
            raise BadInput(f"an answer must be JSON, or a model, within 100 levels of nesting: {error}") from None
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
    from jsonschema import Draft202012Validator, FormatChecker, validators
    from jsonschema.exceptions import best_match  # pyright: ignore[reportUnknownVariableType]
    from referencing import Registry

    formats: Any = FormatChecker()
    # pydantic will read these, and jsonschema's own checks want a zone on every date and none on a time.
    for name, kind in (("time", datetime.time), ("date-time", datetime.datetime), ("duration", datetime.timedelta)):

        def fits(text: Any, kind: Any = kind) -> bool:
            if isinstance(text, str):  # a zone's offset had seconds before standard time, and RFC 3339 has none
                TypeAdapter[Any](kind).validate_python(re.sub(r"([+-]\d\d:\d\d):\d\d$", r"\1", text))
            return True

        formats.checks(name, ValueError)(fits)
    dialect: Any = cast(Any, validators).extend(Draft202012Validator, {"propertyNames": _misfit_keys})
    # An empty registry, so that a schema from someone else's ledger cannot make us fetch a URL.
    validator: Any = dialect(schema, format_checker=formats, registry=Registry[Any]())
    if problem := cast(Any, best_match(validator.iter_errors(value))):
        place = f" at {problem.json_path.removeprefix('$.')}" if problem.absolute_path else ""
        raise BadInput(f"{what} does not fit its type{place}: {problem.message:.300}")


def _misfit_keys(validator: Any, allowed: Any, value: Any, _: Any) -> Iterator[Any]:
    """JSON's keys are text, even where the type's keys are an enum of numbers."""
    for key in cast(dict[str, Any], value) if isinstance(value, dict) else ():
        with suppress(ValueError):
            if not any(validator.descend(json.loads(key), allowed)):
                continue
        yield from validator.descend(key, allowed)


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

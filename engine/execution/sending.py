"""Answers and messages, from any process. Both go through the run's inbox, so it does not matter who holds the run."""

import getpass
import secrets as randomness
from contextlib import suppress
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from ...events.chain import check_fits
from ...events.errors import BadInput, RunHeld
from ...events.lifecycle import WAITS
from ...events.models import Paused, Queued
from ...events.storage.inbox import ANSWERS, Message, answer_key
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.tree import Tree, decode, encode_at
from ...projections import LoopState
from ..calls.arrivals import arrivals
from ..calls.waits import check_name, now
from ..journal import holding
from ..questions import OpenQuestion, open_questions
from ..store import RunStore
from .readiness import is_scheduled
from .schema_check import check_against


def answer(store: RunStore, run_id: str, value: Any, question: str | None, by: str | None, why: str) -> None:
    listed, asker, wait = chosen_question(store, store.load(run_id), question)
    secrets = Secrets()
    tree = _checked(value, wait.schema, f"the answer to question {listed}", secrets)
    given = {"value": tree, "by": secrets.mask_text(by or user()), "why": secrets.mask_text(why)}
    if not store.log.inbox.put(asker.id, [Message(answer_key(wait.id, wait.seq), ANSWERS, now(), given)], _root(asker)):
        raise BadInput(f"question {listed} of run {run_id!r} has just been answered by someone else.")
    with suppress(RunHeld), holding(store.log, asker.id):  # or else its holder takes it
        _take_arrivals(store, asker.id)
    if (
        wait.expires is not None
        and (resolved := store.load(asker.id).open_step.resolved.get(wait.id))
        and resolved.expired
    ):
        raise BadInput(f"the time for question {listed} of run {run_id!r} ran out before this answer came.")


def chosen_question(store: RunStore, view: LoopState, named: str | None) -> OpenQuestion:
    asked = open_questions(store, view, check_inbox=True)
    in_time = [each for each in asked if each.wait.expires is None or each.wait.expires > now()]
    found = [each for each in in_time if named in (None, each.id)]
    if len(found) == 1:
        return found[0]
    if not found and any(named in (None, each.id) for each in asked):
        raise BadInput(f"the time to answer run {view.id!r} has run out.")
    if not in_time:
        raise BadInput(f"run {view.id!r} is {view.status}, not waiting for an answer.")
    listing = "; ".join(f"{each.id}: {each.wait.text:.200}" for each in in_time[:10])
    if found:
        raise BadInput(f"run {view.id!r} has {len(found)} open questions. Say which one this answers: {listing}")
    raise BadInput(f"run {view.id!r} is not waiting on question {named}, but on {listing}")


def _take_arrivals(store: RunStore, run_id: str) -> None:
    journal = store.journal(run_id)
    view = journal.view
    found = arrivals(store.log, view, view.open_step.waits.values()) if view.status != "finished" else []
    is_woken, halt = found and view.status in WAITS, Queued() if is_scheduled(store, view) else Paused()
    for _, event in found:
        journal.add(event)
    if is_woken:
        journal.add(halt)
    journal.commit()


def send(store: RunStore, run_id: str, topic: str, value: Any, key: str | None) -> bool:
    check_name("topic", topic)
    if key is not None:
        check_name("key", key)
    view, secrets = store.load(run_id), Secrets()
    refuse_secret(secrets, "the message's topic or key", [topic, key])
    if view.status == "finished":
        raise BadInput(f"run {run_id!r} has finished ({view.reason}), so nothing can be sent to it.")
    tree = _checked(value, view.open_step.topics.get(topic, {}), f"the message on {topic!r}", secrets)
    message = Message(randomness.token_hex(12) if key is None else f"key {key}", topic, now(), tree)
    is_new = store.log.inbox.put(run_id, [message], _root(view))
    last = store.log.events.last(run_id)
    if is_new and last and last.kind == "finished" and message in store.log.inbox.unread(run_id, topic):
        raise BadInput(f"run {run_id!r} finished just before the message came, and will not read it.")
    return is_new


def _checked(value: Any, schema: Tree, what: str, secrets: Secrets) -> Tree:
    try:
        plain = to_jsonable_python(value, round_trip=True)
    except (PydanticSerializationError, ValueError) as error:
        raise BadInput(f"{what} must be JSON, or a model, within 100 levels of nesting: {error}") from None
    tree = encode_at(plain, what)  # first, since a schema's check follows any depth
    check_fits(tree, what)
    if schema:
        check_against(decode(schema), plain, what)
    return secrets.mask(tree)


def _root(view: LoopState) -> str:
    return view.caller[0] if view.caller else view.id


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"

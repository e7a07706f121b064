"""Finds what resolves a run's open waits: answers and messages in its inbox, and times that have come."""

from collections.abc import Iterable

from ...events.models import Answered, Event, Expired, Received
from ...events.storage.inbox import ANSWERS, Message, answer_key
from ...events.storage.log import Log
from ...projections import LoopState
from ...projections.open_step import Wait
from .waits import now


def arrivals(
    log: Log, view: LoopState, waits: Iterable[Wait], opened_after: int | None = None
) -> list[tuple[Wait, Event]]:
    """In the order in which they came. What came before a deadline wins, however late it is read.

    So does whatever is already there for a wait that has only just been opened, by any clock.
    """
    waits, time = list(waits), now()  # the clock first, or something might arrive in time and yet be missed
    asks = any(wait.kind == "question" for wait in waits)
    answers = {each.key: each for each in log.inbox.unread(view.id, ANSWERS)} if asks else {}
    topics = [wait.text for wait in waits if wait.kind == "message"]
    queues = {topic: _unread(log, view, topic, topics.count(topic)) for topic in set(topics)}
    found: list[tuple[int, int, Wait, Event]] = []
    for wait in waits:
        queue = queues.get(wait.text) if wait.kind == "message" else None
        came = queue[0] if queue else answers.get(answer_key(wait.id, wait.seq))
        is_new = opened_after is not None and wait.seq > opened_after
        if came and (wait.expires is None or came.at <= wait.expires or is_new):
            if queue:
                event = Received(wait=wait.id, topic=wait.text, message=came.key, value=queue.pop(0).value)
            else:
                event = Answered(question=wait.id, message=came.key, **came.value)
            found.append((came.at, wait.seq, wait, event))
        elif wait.expires is not None and wait.expires <= time:
            found.append((wait.expires, wait.seq, wait, Expired(wait=wait.id)))
    return [(wait, event) for _, _, wait, event in sorted(found, key=lambda each: each[:2])]


def _unread(log: Log, view: LoopState, topic: str, count: int) -> list[Message]:
    returned = [Message(each.message, topic, 0, each.value) for each in view.open_step.returned if each.topic == topic]
    return returned + log.inbox.unread(view.id, topic, count)

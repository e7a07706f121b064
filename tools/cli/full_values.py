"""For `log --full`: all that an event holds, beneath its line."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from textwrap import indent

from rich.text import Text

from ...engine.records import Tree, Unfinished, models
from ...projections import LoopState
from ..changes import changes
from ..conversation import request_of, turn_of
from ..outline import WHOLE, Cutter, outline
from ..wording import count, event_values, one_line, safe

_INDENT = " " * 5
_COLOURS = {"-": "red", "+": "green"}


class FullValues:
    """It is told of every event, shown or not. A chat's messages are printed once, though each request repeats them."""

    def __init__(self, view: LoopState, outputs: Sequence[Unfinished]) -> None:
        self._before = self._state = view.state
        self._outputs, self._step = outputs, view.steps
        self._arguments: dict[str, Tree] = {}  # of the calls that have not ended, by key
        self._ended: Tree = None
        self._printed: set[str] = set()  # those of the calls whose arguments have been printed
        self._chats: dict[str, tuple[int, list[Tree]]] = {}  # for each function, the last messages printed, and where

    def note(self, event: models.Event, view: LoopState) -> None:
        self._before, self._state = self._state, view.state
        self._step = view.steps
        if isinstance(event, models.Step):
            self._arguments, self._printed = {}, set()
        elif isinstance(event, models.CallEvent):
            if event.arguments is not None:
                self._arguments[event.key] = view.arguments.latest(event.name)
                self._printed.discard(event.key)
            is_over = isinstance(event, models.CallFinished) and event.outcome == "ok"
            self._ended = self._arguments.pop(event.key, None) if is_over else self._arguments.get(event.key)

    def lines(self, event: models.Event) -> Iterator[Text]:
        values = self._call(event) if isinstance(event, models.CallEvent) else event_values(event, outline)
        for label, text in values:
            body = "\n" + indent(safe(text), _INDENT + "  ") if "\n" in text else " " + safe(text)
            yield Text.assemble((f"{_INDENT}{one_line(label)}:", "bold"), body)
        for change in changes(self._before, self._state, Cutter(WHOLE)):
            yield Text(f"{_INDENT}state.{one_line(change.path)}:", "bold")
            for line in change.lines:
                rows = (f"{_INDENT}  {line.sign} {row}" for row in safe(line.text).split("\n"))
                yield Text("\n".join(rows), _COLOURS.get(line.sign, "dim"))

    def _call(self, event: models.CallEvent) -> Iterator[tuple[str, str]]:
        request = request_of(event.name, self._ended)
        if event.key not in self._printed:
            self._printed.add(event.key)
            seq, earlier = self._chats.get(event.name, (0, []))
            same = len([*takewhile(lambda pair: pair[0] == pair[1], zip(earlier, request.messages[:-1], strict=False))])
            self._chats[event.name] = event.seq, request.messages
            if same:
                yield "earlier", f"{count(same, 'message')}, as at event {seq}"
            yield from map(turn_of, request.messages[same:])
            yield from ((label, outline(value)) for label, value in request.labelled())
            for output in self._outputs:
                if (output.step, output.call) == (self._step, event.key):
                    yield f"attempt {output.attempt} got as far as", output.text
        if isinstance(event, models.CallFinished):
            if event.error:
                yield from event_values(event, outline)
            if event.outcome == "ok" or event.returned:
                yield request.reply(event.result) or ("result", outline(event.result))

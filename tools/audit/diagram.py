"""A run's machine as a Mermaid state diagram."""

from typing import Any

from ...engine import Run
from ...engine.records import machine_of, view_of


def mermaid(run: Run[Any]) -> str:
    """The state machine of `run`, as the text of a Mermaid state diagram.

    The phases stand in one box, `running`, so that a move which any of them can make is drawn once.
    """
    view = view_of(run)
    machine: Any = machine_of(view)
    closing = [view.definition.closing.name] if view.definition.closing else []
    phases = {name: f"phase{number}" for number, name in enumerate([*view.definition.phases, *closing], 1)}
    others = {name: f"state{number}" for number, name in enumerate(list(machine.states)[len(phases) :], 1)}
    ends = {name: name[len("(end ") : -1] for name in others if name.startswith("(end ")}
    inside: list[str] = []
    outside: dict[str, None] = {}  # a set that keeps its order
    for trigger in machine.events:
        verb = trigger.partition(":")[0]
        for move in machine.get_transitions(trigger):
            source, dest = others.get(move.source, "running"), others.get(move.dest, "running")
            if verb == "close" or (verb == "goto" and move.source not in closing):
                inside.append(f"{phases[move.source]} --> {phases[move.dest]}")
            elif move.dest and source != dest and verb != "fork":  # a fork is a move of another run
                outside[f"{source} --> {dest}" + ("" if verb == "end" else f": {verb}")] = None
    box = [*(f'state "{_text(name)}" as {node}' for name, node in phases.items()), "[*] --> phase1", *inside]
    lines = [
        *(f'state "{_text(ends.get(name, name[1:-1]))}" as {node}' for name, node in others.items()),
        "[*] --> running",
        "state running {",
        *(f"    {line}" for line in box),
        "}",
        *outside,
        *(f"{others[name]} --> [*]" for name in ends),
    ]
    return "\n    ".join(["stateDiagram-v2", *lines])


def _text(name: str) -> str:
    """Anything that could be Mermaid's syntax, or HTML's, becomes a character code."""
    return "".join(each if each.isalnum() or each in "_-" else f"#{ord(each)};" for each in name)

"""Synthesize: reflect on the latest moves, note what they show, and recommend a strategy."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...engine import Context
from .board import listed
from .insights import Insight, breakthroughs, cited, patterns, shifts, surge
from .settings import Settings
from .state import Played, Puzzle
from .strategy_order import GUESS, STRATEGIES

MAX_PATTERNS = 50
_MIN_CONFIDENCE = 0.6
_STRETCH = 5


def reflect(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any] | None:
    """Every `reflection_interval` moves, on a stall and at the end."""
    waiting = state.counts.moves - state.counts.reflected
    deduced = any(not verdict.cause and state.batch[verdict.index].kind != "guess" for verdict in state.verdicts)
    stalled = bool(state.contradiction or state.paths) or not deduced
    ending = "0" not in state.grid or ctx.iteration == settings.max_iterations
    due = waiting if stalled or ending else waiting - waiting % settings.reflection_interval
    if not (due or stalled or ending):
        return None
    start = len(state.recent) - waiting
    before, moves = state.recent[:start], state.recent[start : start + due]

    insights = [*breakthroughs(before, moves), *shifts(before, moves, settings.tiers)]
    insights += surge([move for move in state.recent if move.iteration == ctx.iteration], state.grid.count("0"))
    known = list(state.patterns)
    for end in reversed(range(start + due, start, -_STRETCH)):
        for name, insight in patterns(state.recent[max(0, end - _STRETCH) : end]):
            if name not in known and insight.confidence > _MIN_CONFIDENCE:
                known.append(name)
                insights.append(insight)

    if stalled and not state.idle:
        insights += _stuck(state, settings)
    if "0" not in state.grid:
        insights += _solved(state, moves)

    for insight in insights:
        data = {"insight": insight.kind, "confidence": insight.confidence, "recommends": [*insight.recommends]}
        ctx.remember(insight.text, importance=0.2, evidence=insight.evidence, data=data)
    advice = [name for insight in insights for name in insight.recommends[:1] if name in settings.tiers]
    counts = state.counts.plus(
        reflections=1,
        reflected=due,
        insights=len(insights),
        patterns=len(known) - len(state.patterns),
        breakthroughs=sum(insight.kind == "breakthrough" for insight in insights),
    )
    preferred = advice[-1] if advice else state.preferred
    texts = [*state.insights, *(insight.text for insight in insights)][-settings.history_window :]
    changes = {"preferred": preferred, "patterns": known[-MAX_PATTERNS:]}
    changes |= {"insights": texts, "counts": counts}
    return {name: value for name, value in changes.items() if value != getattr(state, name)}


def _stuck(state: Puzzle, settings: Settings) -> Iterator[Insight]:
    """Why the iteration got nowhere, and what is left to try."""
    if state.contradiction:
        text, others = f"Dead end: {state.contradiction}.", ["backtrack"] if state.decisions else []
    elif state.batch and state.batch[-1].kind == "guess":
        text, others = f"Stuck: no strategy finds a move, so {state.batch[-1]} is a guess.", [GUESS, "backtrack"]
    elif state.paths:
        text, others = f"Stuck: no strategy finds a move, so {len(state.paths)} guesses were followed.", []
    else:
        spent = {*state.missed, *state.barred, *(move.strategy for move in state.batch)}
        others = [name for name in dict.fromkeys([*settings.tiers, *STRATEGIES]) if name not in spent]
        text = "Stuck: every move was rejected." if state.batch else "Stuck: no strategy finds a move."
    if evidence := cited(state.recent[-max(1, len(state.verdicts)) :][-_STRETCH:]):
        advice = f" Left to try: {listed(others)}." if others else ""
        yield Insight(kind="stuck", text=text + advice, confidence=1, evidence=evidence, recommends=others)


def _solved(state: Puzzle, moves: Sequence[Played]) -> Iterator[Insight]:
    used = sorted((name for name, tally in state.tallies.items() if tally.moves), key=lambda n: -state.tallies[n].moves)
    if used and moves:
        text = f"Solved by {listed(f'{name} ({state.tallies[name].moves})' for name in used)}."
        yield Insight(kind="strategy", text=text, confidence=1, evidence=cited(moves), recommends=used[:1])

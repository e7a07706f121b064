"""Synthesize: reflect on the latest moves, consult the ReasoningBank, and recommend an order of strategies."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...engine import Context
from .board import listed
from .experiences import features
from .insights import Insight, breakthroughs, cited, patterns, shifts, surge
from .settings import Settings
from .state import Played, Puzzle
from .strategy_order import GUESS, SHIPPED, STRATEGIES, unrewarding

MAX_PATTERNS = 50
_MIN_CONFIDENCE = 0.6
_STRETCH = 5


def reflect(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any] | None:
    """Every `reflection_interval` moves, on a stall and at the end."""
    waiting = state.counts.moves - state.counts.reflected
    deduced = any(not verdict.cause and state.batch[verdict.index].kind != "guess" for verdict in state.verdicts)
    stalled = bool(state.contradiction) or not deduced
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

    first = not state.counts.reflections
    record = _bank_record(ctx, settings) if first else state.record
    postponed = unrewarding(settings.all_strategies, _with_this_run(record, state))
    newly = [name for name in postponed if name not in state.postponed]
    if newly and (without := [move for move in moves if move.accepted and move.strategy not in newly]):
        insights.append(_postponing(newly, _with_this_run(record, state), without))
    if stalled and not state.idle:
        insights += _stuck(state, settings)
    # A search meets the same kind of stall again and again, so the bank is asked only about the first of them.
    if moves and not ending and (first or (stalled and not state.counts.stalls)):
        insights += _recalled(state, ctx, settings, moves)
    if "0" not in state.grid:
        insights += _solved(state, moves)

    for insight in insights:
        data = {"insight": insight.kind, "confidence": insight.confidence, "recommends": [*insight.recommends]}
        ctx.remember(insight.text, importance=0.2, evidence=insight.evidence, data=data)
    advice = [name for insight in insights for name in insight.recommends[:1] if name in settings.tiers]
    counts = state.counts.plus(
        reflections=1,
        reflected=due,
        stalls=stalled,
        insights=len(insights),
        patterns=len(known) - len(state.patterns),
        breakthroughs=sum(insight.kind == "breakthrough" for insight in insights),
    )
    preferred = advice[-1] if advice else state.preferred
    texts = [*state.insights, *(insight.text for insight in insights)][-settings.history_window :]
    changes = {"record": record, "postponed": postponed, "preferred": preferred, "patterns": known[-MAX_PATTERNS:]}
    changes |= {"insights": texts, "counts": counts}
    return {name: value for name, value in changes.items() if value != getattr(state, name)}


def _bank_record(ctx: Context[Puzzle], settings: Settings) -> dict[str, tuple[int, int]]:
    rates = ctx.success_rates()
    return {name: (rates[name].succeeded, rates[name].tried) for name in settings.tiers if name in rates}


def _with_this_run(record: dict[str, tuple[int, int]], state: Puzzle) -> dict[str, tuple[int, int]]:
    both = dict(record)
    for name, tally in state.tallies.items():
        successes, experiences = record.get(name, (0, 0))
        wrong = 0 if name in SHIPPED else tally.rejected
        both[name] = successes + tally.moves, experiences + tally.moves + tally.misses + wrong
    return both


def _postponing(names: list[str], record: dict[str, tuple[int, int]], moves: Sequence[Played]) -> Insight:
    rates = listed(f"{name} ({record[name][0]} of {record[name][1]})" for name in names)
    text = f"Seldom successful, and not needed for these moves, so postponed: {rates}."
    return Insight(kind="strategy", text=text, confidence=0.8, evidence=cited(moves))


def _stuck(state: Puzzle, settings: Settings) -> Iterator[Insight]:
    """Why the iteration got nowhere, and what is left to try."""
    if state.contradiction:
        text, others = f"Dead end: {state.contradiction}.", ["backtrack"] if state.decisions else []
    elif state.batch and state.batch[0].kind == "guess":
        text, others = f"Stuck: no strategy finds a move, so {state.batch[0]} is a guess.", [GUESS, "backtrack"]
    else:
        spent = {*state.missed, *state.barred, *(move.strategy for move in state.batch)}
        others = [name for name in dict.fromkeys([*settings.tiers, *STRATEGIES]) if name not in spent]
        text = "Stuck: every move was rejected." if state.batch else "Stuck: no strategy finds a move."
    if evidence := cited(state.recent[-max(1, len(state.verdicts)) :][-_STRETCH:]):
        advice = f" Left to try: {listed(others)}." if others else ""
        yield Insight(kind="stuck", text=text + advice, confidence=1, evidence=evidence, recommends=others)


def _recalled(state: Puzzle, ctx: Context[Puzzle], settings: Settings, moves: Sequence[Played]) -> Iterator[Insight]:
    for lesson in ctx.recall("succeeded", k=1, like=features(state.board()), kind="lesson"):
        if lesson.success and lesson.strategy in settings.tiers:
            text = f"In positions like this one, earlier puzzles got on by {lesson.strategy}."
            evidence = cited(moves[-1:])
            yield Insight(kind="strategy", text=text, confidence=0.7, evidence=evidence, recommends=[lesson.strategy])


def _solved(state: Puzzle, moves: Sequence[Played]) -> Iterator[Insight]:
    used = sorted((name for name, tally in state.tallies.items() if tally.moves), key=lambda n: -state.tallies[n].moves)
    if used and moves:
        text = f"Solved by {listed(f'{name} ({state.tallies[name].moves})' for name in used)}."
        yield Insight(kind="strategy", text=text, confidence=1, evidence=cited(moves), recommends=used[:1])

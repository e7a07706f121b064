"""For a run of Spearpoint: its answer, what each iteration changed, and which components matter."""

from typing import NamedTuple

from ...engine import BadInput, Run
from ...loops.spearpoint.ablation import Finding
from ...loops.spearpoint.candidates import key, spell_candidate, spell_change
from ...loops.spearpoint.scoring import Gain
from ...loops.spearpoint.state import Iteration
from ...loops.spearpoint.summary import confirmed_gain, search_of, warnings

_ROWS = 60


class Bar(NamedTuple):
    """A finding, with the places of its interval, its mean and zero in per cent of the width."""

    finding: Finding
    low: float
    high: float
    mean: float
    zero: float


class SearchCard(NamedTuple):
    winner: dict[str, object]
    changed: dict[str, object]  # the options of the start that it does not have
    guess: str | None  # where it is not the answer
    gain: Gain | None
    kept: int  # how many changes, of which the gain is the last one's
    warnings: list[str]
    iterations: list[Iteration]
    bars: list[Bar]
    spell_change = staticmethod(spell_change)


def search_card(run: Run) -> SearchCard | None:
    try:
        search = search_of(run)
        warned = warnings(run, search)
    except (BadInput, LookupError, StopIteration, ValueError):  # any loop may have a state of this shape
        return None
    if not search.scores:
        return None
    findings = sorted(search.findings, key=lambda each: -abs(each.contribution.mean))[:_ROWS]
    spans = [(gain.low or 0, gain.high or 0, gain.mean, 0) for gain in (each.contribution for each in findings)]
    least, most = min(map(min, spans), default=0), max(map(max, spans), default=0)
    bars = [
        Bar(finding, *(round(2 + 96 * (value - least) / (most - least or 1), 1) for value in span))
        for finding, span in zip(findings, spans, strict=True)
    ]
    changed = [past for past in search.history if past.decision.changed or past.outcome != "MAINTAINED"]
    guess = spell_candidate(search.guess) if key(search.guess) != key(search.candidate) else None
    start, kept = search.evaluations[0].candidate, sum(past.decision.kept for past in search.history)
    winner = dict(search.candidate)
    replaced = {name: option for name, option in start.items() if option != winner.get(name)}
    return SearchCard(winner, replaced, guess, confirmed_gain(search), kept, warned[:_ROWS], changed[-_ROWS:], bars)

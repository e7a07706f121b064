"""What an architect is told, and the default architect."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from .ablation import Finding
from .attempt import Candidate, changes, key
from .scoring import Scores


class Measured(BaseModel):
    """A candidate that has been measured on the search suite. A rejected one was proposed, and is not in use."""

    candidate: Candidate
    scores: Scores
    rejected: bool


class Hint(BaseModel):
    """A memory, from this run or an earlier one: what setting a component to an option gained."""

    component: str
    option: Any
    gain: float


class Brief(BaseModel):
    """All that an architect may know. It holds nothing from the held-out suites."""

    components: dict[str, list[Any]]
    candidate: Candidate
    scores: Scores
    findings: list[Finding]
    measured: list[Measured]
    hints: list[Hint]
    seed: int


def default_architect(brief: Brief) -> list[Candidate]:
    """Drop what ablation showed to hurt; failing that, try a new option of each component, or several at once."""
    current, components = brief.candidate, brief.components
    rejected = {key(known.candidate) for known in brief.measured if known.rejected}
    hurting = [
        {finding.component: components[finding.component][0]}
        for finding in brief.findings
        if finding.contribution.high is not None and finding.contribution.high < 0
    ]
    removals = [current | change for change in [_merged(hurting), *hurting] if change]
    if removals := [removal for removal in removals if key(removal) not in rejected]:
        return removals

    seen = {key(known.candidate) for known in brief.measured}
    gains = {(hint.component, key(hint.option)): hint.gain for hint in brief.hints}
    tried = {(name, key(option)) for known in brief.measured for name, option in known.candidate.items()}
    moves = [(name, option) for name in components for option in components[name] if key(option) != key(current[name])]
    random.Random(brief.seed).shuffle(moves)

    def promise(move: tuple[str, Any]) -> tuple[float, bool]:
        name, option = move
        return gains.get((name, key(option)), 0), (name, key(option)) not in tried

    moves.sort(key=promise, reverse=True)
    singles: dict[str, Candidate] = {}
    for name, option in moves:
        if key(candidate := current | {name: option}) not in seen:
            singles.setdefault(name, candidate)

    # Gains too small to keep one by one may be enough together, and the best of them goes on last.
    ahead = sorted((m for m in brief.measured if m.scores.snr > brief.scores.snr), key=lambda m: m.scores.snr)
    together = current | _merged([{n: new for n, (_, new) in changes(current, m.candidate).items()} for m in ahead])
    fresh = [*singles.values(), *([] if key(together) in seen else [together])]
    seen.add(key(together))
    farther = (far for far in _farther(current, moves) if key(far) not in seen)
    fresh += itertools.islice(farther, len(components) - len(singles))
    return [*fresh, *(known.candidate for known in ahead if not known.rejected)]


def _farther(current: Candidate, moves: list[tuple[str, Any]]) -> Iterator[Candidate]:
    """Candidates two changes away, then three and so on: the way out of a local optimum."""
    for size in range(2, len({name for name, _ in moves}) + 1):
        # Every mix of the most promising moves comes before any that holds a less promising one.
        for last, move in enumerate(moves):
            for others in itertools.combinations(moves[:last], size - 1):
                if len(change := dict([*others, move])) == size:
                    yield current | change


def _merged(parts: list[Candidate]) -> Candidate:
    return {name: option for part in parts for name, option in part.items()}

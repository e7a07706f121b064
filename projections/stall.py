"""The best score so far, and how long it is since the run last made progress on it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..events.models import Event, Forked, Observation, Revised, Rule, Started, Step
from ..events.values.tree import Tree, canonical


@dataclass(frozen=True, slots=True)
class Score:
    """A score, and where it was measured.

    Attributes:
        score: The score.
        iteration: The iteration that measured it.
        seq: That step's event.
        candidate: What was measured, as it is stored.
    """

    score: float
    iteration: int
    seq: int
    candidate: Tree


@dataclass(slots=True)
class Stall:
    """The best score so far, and how long the run has gone without beating it.

    Attributes:
        best: The best score, or `None`.
    """

    minimize: bool = False
    best: Score | None = None
    counters: dict[float, int] = field(default_factory=lambda: {0.0: 0})
    # A candidate measured again can lose the lead, so the scores that could then take it are kept.
    named: dict[str, Score] = field(default_factory=dict[str, Score])
    unnamed: Score | None = None
    to_beat: float | None = None  # the best score when the iteration began
    scored: bool = False
    top: float | None = None  # the iteration's best eligible score

    def count(self, min_delta: float | None = None) -> int:
        """How many scored iterations in a row made no progress, by a `min_delta` that the run's patience uses."""
        return self.counters[min_delta or 0.0]

    def track(self, rules: Iterable[Rule]) -> None:
        """A `min_delta` that is new to the run starts from the count of iterations with no gain at all."""
        for rule in rules:
            self.counters.setdefault(rule.min_delta or 0.0, self.counters[0.0])

    def apply(self, event: Event) -> None:
        """Take in the run's next `event`."""
        if isinstance(event, Step):
            for seen in event.observations or ():
                if seen.score is not None:
                    self._score(Score(seen.score, event.iteration, event.seq, seen.candidate), seen)
            if event.closes and self.scored:
                for min_delta, count in self.counters.items():
                    self.counters[min_delta] = 0 if self._progressed(min_delta) else count + 1
                self.to_beat = self.best.score if self.best else None
                self.scored, self.top = False, None
        elif isinstance(event, Started | Revised | Forked):
            self.track(event.overrides)
            if not isinstance(event, Forked) and event.definition:
                self.minimize = event.definition.minimize
                self.track(event.definition.stop)

    def beats(self, one: float, other: float) -> bool:
        return one < other if self.minimize else one > other

    def _score(self, new: Score, seen: Observation) -> None:
        self.scored = self.scored or not seen.baseline
        name = None if seen.candidate is None else canonical(seen.candidate).decode()
        replaced = self.named.get(name) if name else None
        if not seen.eligible:
            self.named.pop(name or "", None)
        else:
            if seen.baseline:
                if self.to_beat is None or self.beats(new.score, self.to_beat):
                    self.to_beat = new.score
            elif self.top is None or self.beats(new.score, self.top):
                self.top = new.score
            if replaced and replaced.score == new.score:
                return  # a tie keeps the earlier
            if name:
                self.named[name] = new
            elif self.unnamed is None or self.beats(new.score, self.unnamed.score):
                self.unnamed = new
        if replaced and replaced == self.best:
            sign = 1 if self.minimize else -1
            scores = filter(None, [self.unnamed, *self.named.values()])
            self.best = min(scores, key=lambda other: (sign * other.score, other.seq), default=None)
        elif seen.eligible and (self.best is None or self.beats(new.score, self.best.score)):
            self.best = new

    def _progressed(self, min_delta: float) -> bool:
        if self.top is None or self.to_beat is None:
            return self.top is not None
        gain = abs(self.top - self.to_beat)
        # 0.82 - 0.81 is a little under 0.01 in floats, and is still a gain of 0.01.
        return self.beats(self.top, self.to_beat) and (gain >= min_delta or math.isclose(gain, min_delta))

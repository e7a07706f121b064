"""One fit of the surrogate, and all that the search takes from it: its best guess, its findings and what to try next.

Floating-point sums differ between machines, so this runs inside a recorded call, and nothing else looks at a fit.
"""

from collections import Counter
from typing import Any

import numpy as np

from .ablation import Finding, verdict
from .candidates import Candidate, key
from .components import has_off
from .gaussian_process import logistic
from .guardrails import REGRESSION_ALLOWED
from .scoring import Axes, Gain
from .settings import Settings
from .space import Array, Space, Versions
from .state import Effect, Estimate, Point, Search
from .surrogate import Surrogate

_SMALL_SPACE = 400  # candidates, all of which are then compared
_DRAWS = 400
_PICKS = 24  # samples whose winners share the next round
_FRONT = 12
_MOST_TOLL = 0.002  # of SNR, for each component that differs from the candidate in use


def design(settings: Settings, search: Search, count: int, seed: int) -> list[Candidate]:
    """Candidates that change many components at once, with each option about equally often."""
    space, chance = Space(settings.components, search.texts), np.random.default_rng(seed)
    rows = space.whole() if space.size <= count else space.spread(count, chance)
    return list({key(each): each for each in map(space.decode, rows)}.values())


class Estimator:
    def __init__(self, settings: Settings, search: Search, seed: int) -> None:
        self._settings, self._search, self._chance = settings, search, np.random.default_rng(seed)
        self._space = space = Space(settings.components, search.texts)
        self._standing = space.encode([search.candidate])
        self._model = Surrogate(settings, search, space)
        self._at_start = self._model.means(self._standing)

    def estimate(self, *, explores: bool) -> Estimate:
        """Unless it `explores`, it picks only among the candidates that a user's architect has proposed."""
        model, space = self._model, self._space
        tried = model.means(model.rows)
        snr: Any = tried["snr"]
        ranked = np.argsort(self._barred(model.rows, tried) - snr, kind="stable")
        ranked = ranked[space.allows(model.rows[ranked])]
        if not explores:
            ranked = ranked[np.isin(np.array(model.numbers)[ranked], list(self._search.proposed))]
        leaders = _distinct(np.vstack([self._standing, model.rows[ranked[:100]]]))
        pool = _distinct(np.vstack([leaders, self._untried(model.rows[ranked[:3]])])) if explores else leaders
        draws = model.draws(pool, _DRAWS, self._chance)
        barred = self._barred(pool, model.means(pool))
        # A change that makes no difference is better left unmade, but a saving counts however small it is.
        toll = np.clip(
            0.1 * np.median((draws - draws[0]).std(axis=1)), 1e-7, 1e-7 if model.trades_off else _MOST_TOLL
        ) * (pool != pool[0]).sum(axis=1)
        merit = np.subtract(draws.mean(axis=1) - 0.5 * draws.std(axis=1), toll)[: len(leaders)]
        best = int(np.argmax(np.subtract(merit, barred[: len(leaders)])))
        best = best or int(np.argmax(merit))  # if only a barred one gains, the confirmation will say what bars it
        if exact := model.no_worse_than(pool[best]):
            known = [exact.get(row.tobytes(), -1) for row in leaders]
            best = int(np.argmax(np.subtract(known, np.add(barred > barred[best], toll)[: len(leaders)])))
        allowed: Array = np.subtract(draws, np.add(barred, toll)[:, None])
        winners = [int(np.argmax(allowed.mean(axis=1))), *np.argmax(allowed[:, :_PICKS], axis=0).tolist()]
        findings, effects = self._around(pool[best])
        return Estimate(
            guess=self._point(pool[best]),
            gain=_interval(draws[best] - draws[0]),
            regret=round(float(allowed.max(axis=0).mean()) - float(allowed.mean(axis=1).max()), 6),
            is_noisy=model.is_noisy,
            scatter=round(model.scatter, 5),
            picks=[(space.decode(pool[place]), count) for place, count in Counter(winners).items()],
            tasks=self._telling_tasks(pool[best]),
            findings=findings,
            effects=effects,
            front=self._front(tried),
            snr=" ".join(
                f"{number}:{value:.4f}" for number, value in zip(model.numbers, self._anchored(snr), strict=True)
            ),
            strengths=model.strengths(),
            shape=[round(float(value), 3) for value in model.kernel.free],
        )

    def _barred(self, rows: Array, means: dict[str, Any]) -> Array:
        """1 for each candidate that a gate would probably block."""
        settings, barred = self._settings, np.zeros(len(rows), dtype=bool)
        if means["cost"] is not None:
            barred |= means["cost"] > settings.cost_cap_usd * 1.001
        if means["ihsan"] is not None:
            barred |= means["ihsan"] < settings.ihsan_threshold - 0.001
        for axis in ("efficacy", "reliability", "assurance"):
            if (floor := self._at_start[axis]) is not None and (axis == "assurance" or self._model.trades_off):
                barred |= means[axis] < floor - REGRESSION_ALLOWED - 0.001
        for rejected in self._space.encode(self._search.rejected):
            barred |= (rows == rejected).all(axis=1)
        return 1.0 * (barred & ~(rows == self._standing).all(axis=1))

    def _untried(self, leaders: Array) -> Array:
        """Near each leader, the best option of every component at once, in many samples of what the data allow."""
        space, chance = self._space, self._chance
        if space.size <= _SMALL_SPACE:
            return space.whole()
        found = [space.spread(60, chance)]
        for leader, count in zip(leaders, (160, 60, 60), strict=False):
            groups = space.around(leader, chance)
            draws = self._model.draws(np.vstack(groups), count, chance)
            parts = np.split(draws, np.cumsum([len(group) for group in groups])[:-1])
            best = [groups[at][np.argmax(part, axis=0), at] for at, part in enumerate(parts)]
            best.append(
                np.array(
                    [
                        group[np.argmax(part.mean(axis=1)), at]
                        for at, (group, part) in enumerate(zip(groups, parts, strict=True))
                    ]
                )
            )
            found += [best.pop()[None], np.column_stack(best), *(groups if count > 100 else ())]
        rows = np.vstack(found)
        return rows[space.allows(rows)]

    def _around(self, guess: Array) -> tuple[list[Finding], list[Effect]]:
        """What each component contributes to the guess, and what each of its options would do in it."""
        findings: list[Finding] = []
        effects: list[Effect] = []
        space = self._space
        for at, (name, axis, rows) in enumerate(zip(space.names, space.axes, space.around(guess), strict=True)):
            own, start = (int(np.argmin(np.abs(rows[:, at] - row[at]))) for row in (guess, self._standing[0]))
            strength = self._model.strength.mean(rows)
            shown = np.union1d(np.argsort(-strength)[:40], [0, own, start]).astype(int)
            if isinstance(axis, Versions):
                shown = np.union1d([own], [0])
            if len(shown) < 2:
                continue
            draws: dict[int, Array] = dict(
                zip(shown.tolist(), self._model.draws(rows[shown], _DRAWS, self._chance), strict=True)
            )
            order = sorted(draws, key=lambda place: -draws[place].mean())
            if has_off(self._settings.components[name]):
                option, against = own or start or next(filter(None, order)), 0
            else:
                option, against = own, next(place for place in order if place != own)
            change, values = _interval(draws[option] - draws[against]), {p: axis.decode(rows[p, at]) for p in draws}
            if not axis.is_discrete or np.isin(rows[[option, against], at], self._model.rows[:, at]).all():
                compared = {"option": values[option], "against": values[against]}
                findings.append(Finding(component=name, **compared, contribution=change, verdict=verdict(change)))
            effects += [
                Effect(
                    component=name,
                    option=values[place],
                    gain=round(float(np.mean(draws[place] - draws[start if start in draws else 0])), 4),
                )
                for place in draws
            ]
        return findings, effects

    def _telling_tasks(self, guess: Array) -> list[int]:
        """A shuffle that favours the tasks which candidates like this one neither always pass nor always fail."""
        chance = logistic(self._model.strength.mean(guess[None]) + self._model.ease)
        order = np.argsort(self._chance.exponential(size=len(chance)) / (chance * (1 - chance) + 0.04))
        return order[:500].tolist()

    def _anchored(self, snr: Array) -> Array:
        """The candidate in use has been measured in full, so estimates are given as gains over that."""
        scores = self._search.scores
        return np.clip(snr - self._at_start["snr"] + scores.snr, 0, 1) if scores else snr  # pyright: ignore

    def _point(self, row: Array) -> Point:
        means = self._model.means(row[None])
        means["snr"] = self._anchored(means["snr"])  # pyright: ignore[reportArgumentType]
        values: dict[str, Any] = {
            name: None if each is None else float(f"{each[0]:.4g}") for name, each in means.items()
        }
        return Point(
            candidate=self._space.decode(row), snr=values.pop("snr"), ihsan=values.pop("ihsan"), axes=Axes(**values)
        )

    def _front(self, tried: dict[str, Any]) -> list[Point]:
        """The best of the candidates that no other dominates, and those that were on the front before."""
        signs = {"cost": 1, "latency": 1, "efficacy": -1, "assurance": -1}
        costs = np.column_stack([sign * tried[axis] for axis, sign in signs.items() if tried[axis] is not None])
        model = self._model
        known = np.flatnonzero(model.attempts >= min(20, len(self._settings.suite)))
        costs = costs[known]
        free = [
            at for at, own in zip(known, costs, strict=True) if not ((costs <= own).all(1) & (costs < own).any(1)).any()
        ]
        rows = model.rows[sorted(free, key=lambda at: -tried["snr"][at])[:_FRONT]]
        earlier = self._space.encode([self._search.candidates[number] for number in self._search.on_front])
        return [*map(self._point, _distinct(np.vstack([rows, earlier])))]


def _distinct(rows: Array) -> Array:
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]


def _interval(draws: Array) -> Gain:
    mean, low, high = (round(float(value), 4) for value in (draws.mean(), *np.quantile(draws, [0.025, 0.975])))
    return Gain(mean=mean, low=low, high=high, confidence=0.95)

"""What all the attempts so far say of any candidate, tried or not.

An attempt passes with a chance whose logit is the candidate's strength plus the task's ease. Strength is a Gaussian
process, fitted by Laplace's method. Money, time and the graders' scores each have a plain one.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from .gaussian_process import Kernel, Posterior, logistic
from .scoring import CLEAR, IHSAN
from .settings import Settings
from .space import Array, Space
from .state import Search
from .trials import Trial, column, grades

_MOST_CANDIDATES = 600  # in one fit, whose time grows with the cube of their number
_MOST_REMEMBERED = 250
_STRENGTHS = np.linspace(-16, 16, 257)
_TASKS_FOR_MEANS = 400


class Surrogate:
    def __init__(self, settings: Settings, search: Search, space: Space) -> None:
        self._settings, self._space = settings, space
        self._trials = trials = _most_telling(search.trials)
        counts = [trial.count for trial in trials]
        self.numbers = sorted({trial.candidate for trial in trials})
        self._who: Array = np.repeat(np.searchsorted(self.numbers, [trial.candidate for trial in trials]), counts)
        self.rows = space.encode([search.candidates[number] for number in self.numbers])
        self._task, self._grades = column(trials, "task").astype(int), grades(trials)
        self._tasks = len(settings.suite)
        self.attempts: Array = np.bincount(self._who)
        _, pair, repeats = np.unique(self._who * self._tasks + self._task, return_inverse=True, return_counts=True)
        self.is_noisy = bool(np.abs(self._grades - (np.bincount(pair, self._grades) / repeats)[pair]).max() > 1e-9)
        self._weights = np.ones(len(pair)) if self.is_noisy else 1 / repeats[pair]  # a repeat then adds nothing

        self.kernel, self._earlier = Kernel(space), self._usable(search)
        earlier = search.estimate.shape if search.estimate else []
        if len(earlier) == len(self.kernel.free):
            self.kernel.free = np.array(earlier)
        self._fit_strength(learning_steps=5 if earlier else 12)
        self._fit_others()

    def _usable(self, search: Search) -> Array:
        """An earlier run's rows, each with its strength and variance. A component that it lacked is as at the start."""
        found: list[list[float]] = []
        for line in search.earlier.rows.splitlines() if search.earlier else ():
            assert search.earlier
            *places, strength, variance = line.split()
            then = {
                name: options[int(at)]
                for (name, options), at in zip(search.earlier.options.items(), places, strict=True)
            }
            candidate = {name: then.get(name, start) for name, start in search.candidates[0].items()}
            if self._space.has(candidate):
                found.append([*self._space.encode([candidate])[0], 1, float(strength), float(variance)])
        return np.array(found).reshape(-1, len(self._space.axes) + 3)

    def _fit_strength(self, learning_steps: int) -> None:
        who, task, grade, weight = self._who, self._task, self._grades, self._weights
        share = (np.bincount(who, weight * grade) + 1) / (np.bincount(who, weight) + 2)
        strength, ease, variance, dispersion = np.log(share / (1 - share)), np.zeros(self._tasks), 1.0, 1.0
        is_graded, tried = bool(np.any(grade % 1)), np.bincount(task, minlength=self._tasks) > 0
        own, earlier = len(self.rows), self._earlier
        rows = np.vstack([np.column_stack([self.rows, np.zeros(own)]), earlier[:, :-2]])
        covariance = self.kernel.between(rows, rows)
        precision, values, noise = np.ones(self._tasks), strength, strength

        def slopes(group: Array, size: int) -> tuple[Array, Array]:
            chance = logistic(strength[who] + ease[task])
            first, second = weight * (grade - chance), weight * np.maximum(chance * (1 - chance), 0.003)
            return np.bincount(group, first, size) / dispersion, np.bincount(group, second, size) / dispersion

        for turn in range(10):
            for _ in range(2):
                slope, curvature = slopes(task, self._tasks)
                precision = curvature + 1 / variance
                ease += np.clip((slope - ease / variance) / precision, -1.5, 1.5)
                ease[tried] -= ease[tried].mean()
                variance = float(np.clip((np.sum((ease**2 + 1 / precision)[tried]) + 3) / (tried.sum() + 3), 0.05, 9))
            slope, curvature = slopes(who, len(strength))
            values = np.concatenate([strength + slope / curvature, earlier[:, -2]])
            noise = np.concatenate([1 / curvature, earlier[:, -1]])
            if turn == 5 and len(rows) > 1:
                self.kernel.learn(rows, values, noise, learning_steps)
                covariance = self.kernel.between(rows, rows)
            fitted: Array = covariance[:own] @ cast(Array, np.linalg.solve(covariance + np.diag(noise), values))
            strength += np.clip(fitted - strength, -2, 2)
            if is_graded:  # scores usually scatter far less than passes do
                chance = logistic(strength[who] + ease[task])
                freedom = max(1, weight.sum() - tried.sum() - len(strength) / 2)
                scatter = np.sum(weight * (grade - chance) ** 2) / np.average(chance * (1 - chance), weights=weight)
                dispersion = float(np.clip((scatter + 3) / (freedom + 3), 0.01, 1))
        self.strength, self._own = Posterior(self.kernel, rows, values, noise), (values[:own], noise[:own])
        self.ease, self.scatter = ease, float(np.mean((grade - logistic(strength[who] + ease[task])) ** 2))
        some = np.flatnonzero(tried)[:: 1 + int(tried.sum()) // _TASKS_FOR_MEANS]
        chances = logistic(np.add.outer(_STRENGTHS, ease[some]) / np.sqrt(1 + np.pi / 8 / precision[some]))
        k = min(4, self._settings.trials) if self.is_noisy and not is_graded else 1
        self._efficacy, self._reliability = chances.mean(axis=1), (chances**k).mean(axis=1)

    def strengths(self) -> str:
        values, noise = self._own
        most = np.argsort(noise, kind="stable")[:_MOST_REMEMBERED]
        return " ".join(f"{self.numbers[at]}:{values[at]:.3f}:{noise[at]:.3g}" for at in most)

    def _fit_others(self) -> None:
        settings, used = self._settings, {name for trial in self._trials for name in trial.columns}
        raw = {name: column(self._trials, name) for name in ("usd", "seconds", "assurance", *IHSAN) if name in used}
        caps = {"cost": ("usd", settings.cost_cap_usd), "latency": ("seconds", settings.latency_cap_seconds)}
        scores = {axis: np.maximum(0, 1 - raw[name] / cap) for axis, (name, cap) in caps.items() if name in raw}
        scores |= {name: raw[name] for name in ("assurance",) if name in raw}
        whole = sum(CLEAR[axis] for axis in ("efficacy", "reliability", *scores))
        self._shares = {axis: 0.7 * share / whole for axis, share in CLEAR.items()}
        if graded := [name for name in IHSAN if name in raw]:
            raw["ihsan"] = sum(IHSAN[name] * _filled(raw.pop(name)) for name in graded) / sum(map(IHSAN.get, graded))  # pyright: ignore
        rest = sum((self._shares[axis] * _filled(score) for axis, score in scores.items()), np.zeros(len(self._who)))
        self._others = {name: self._plain_fit(values) for name, values in (raw | {"rest": rest}).items()}

        self._rest_means = means = np.bincount(self._who, rest) / self.attempts
        noise = np.mean((rest - means[self._who]) ** 2) * np.mean(1 / self.attempts)
        self.trades_off = bool(means.var() > 2 * noise + 1e-20)  # the candidates differ in more than passing

    def _plain_fit(self, values: Array) -> Posterior | float:
        """A constant, where that is all there is to it."""
        known = ~np.isnan(values)
        values, task = values[known], self._task[known]
        if np.ptp(values) < 1e-12:
            return float(values[0])
        present, who = np.unique(self._who[known], return_inverse=True)
        counts, offsets = np.bincount(who), np.zeros(self._tasks)
        means = np.bincount(who, values) / counts
        for _ in range(6):
            offsets = np.bincount(task, values - means[who], self._tasks) / (np.bincount(task, None, self._tasks) + 0.5)
            means = np.bincount(who, values - offsets[task]) / counts
        scatter = float(np.mean((values - means[who] - offsets[task]) ** 2))
        scale = max(float(means.std()), 0.01 * float(values.std()))
        noise, kernel = scatter / counts + 1e-6 * scale**2, Kernel(self._space)
        return Posterior(kernel, self.rows[present], means, noise, float(means.mean()), scale)

    def _other(self, name: str, rows: Array) -> Array | None:
        fit = self._others.get(name)
        if isinstance(fit, Posterior):
            return fit.mean(rows)
        return None if fit is None else np.full(len(rows), fit)

    def no_worse_than(self, row: Array) -> dict[bytes, float]:
        """Where seeds do not matter: the rows that did as well as this one on every task, each with its SNR less a
        constant. Smoothing must not overrule that.
        """
        own = np.flatnonzero((self.rows == row).all(axis=1))
        if self.is_noisy or not len(own):
            return {}
        complete = [own[0], *np.flatnonzero(self.attempts >= self._tasks)]
        results = np.full((len(complete), self._tasks), np.nan)
        for line, who in zip(results, complete, strict=True):
            line[self._task[self._who == who]] = self._grades[self._who == who]
        weight = self._shares["efficacy"] + self._shares["reliability"] + 0.3
        return {
            self.rows[who].tobytes(): float(weight * line.mean() + self._rest_means[who])
            for line, who in zip(results, complete, strict=True)
            if np.all(line >= results[0])
        }

    def quality(self, strength: Array) -> Array:
        """The part of the SNR that comes from passing."""
        weights = self._shares["efficacy"], self._shares["reliability"] + 0.3
        curve: Array = weights[0] * self._efficacy + weights[1] * self._reliability
        return np.interp(strength, _STRENGTHS, curve)

    def draws(self, rows: Array, count: int, chance: np.random.Generator) -> Array:
        """Joint samples of the SNR, one in each column."""
        rest = self._others["rest"]
        found = self.quality(self.strength.draws(rows, count, chance))
        found += rest.draws(rows, count, chance) if isinstance(rest, Posterior) else rest
        return found

    def means(self, rows: Array) -> dict[str, Any]:
        """The SNR, its five axes and Ihsan."""
        strength, names = self.strength.mean(rows), {"cost": "usd", "latency": "seconds"}
        found: dict[str, Any] = {
            axis: self._other(names.get(axis, axis), rows) for axis in ("cost", "latency", "assurance", "ihsan")
        }
        return {axis: None if values is None else np.maximum(values, 0) for axis, values in found.items()} | {
            "efficacy": np.interp(strength, _STRENGTHS, self._efficacy),
            "reliability": np.interp(strength, _STRENGTHS, self._reliability),
            "snr": np.add(self.quality(strength), cast(Array, self._other("rest", rows))),
        }


def _filled(values: Array) -> Array:
    return np.where(np.isnan(values), np.nanmean(values), values)


def _most_telling(trials: Sequence[Trial]) -> Sequence[Trial]:
    """Those of the candidates with the most passes, if there are too many. The start always stays."""
    if len({trial.candidate for trial in trials}) <= _MOST_CANDIDATES:
        return trials
    passes = np.bincount(np.repeat([t.candidate for t in trials], [t.count for t in trials]), grades(trials))
    kept = {0, *np.argsort(-passes, kind="stable")[:_MOST_CANDIDATES].tolist()}
    return [trial for trial in trials if trial.candidate in kept]

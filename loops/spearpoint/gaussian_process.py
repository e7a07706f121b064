"""A Gaussian process over candidates, which learns from the data which components matter, and how.

Its covariance is the sum of an effect for each component by itself, one for any set of components together, and one for
each candidate alone. Their sizes, and how far each component's options are ordered, maximise the marginal likelihood.
So does the correlation with an earlier run, whose rows are marked by a 1 in a further column.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .space import Array, Space

_LEVEL = 4.0  # the variance of what all candidates share
_SPREAD = 1.2  # how far the logarithms of the components' variances differ


class Shape(NamedTuple):
    alone: Array  # the variance of each component's own effect
    mixing: Array  # from 0 to 1: how much each takes part in joint effects
    order: Array  # from 0 to 1: how much its neighbouring options are alike
    joint: float
    single: float
    carried: float  # the correlation between a candidate's strength now and in the earlier run

    @classmethod
    def of(cls, free: Array) -> "Shape":
        alone, mixing, order = free[:-3].reshape(3, -1)
        return cls(
            np.exp(alone), logistic(mixing), logistic(order), np.exp(free[-3]), np.exp(free[-2]), logistic(free[-1:])[0]
        )

    def whole(self, varying: Array, across_runs: Array) -> Array:
        """The covariance. Each run has a level of its own, and the rest is partly carried over."""
        return np.where(across_runs, self.carried * varying, varying + _LEVEL)


def logistic(value: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(value / 2)


@lru_cache(maxsize=256)
def _distinct(column: bytes) -> tuple[Array, Array]:
    """The values of a column of floats, and which of them each row has. A fit meets the same columns often."""
    return np.unique(np.frombuffer(column), return_inverse=True)


class Kernel:
    def __init__(self, space: Space) -> None:
        self._space, count = space, len(space.axes)
        order = [1.0 if axis.looks_ordered else -1.0 for axis in space.axes]
        self._usual = np.array([*[-2.0] * count, *[-1.0] * count, *order, -2.0, -4.5, 2.5])
        self.free = self._usual.copy()  # the shape, on scales that have no bounds

    def _tables(self, one: Array, other: Array) -> list[tuple[Array, Array, Array, Array]]:
        """For each component, the two likenesses between its distinct values, and which of those each row has."""
        tables: list[tuple[Array, Array, Array, Array]] = []
        for axis, left, right in zip(self._space.axes, one.T, other.T, strict=False):
            (values, places), (others, other_places) = _distinct(left.tobytes()), _distinct(right.tobytes())
            tables.append((*axis.likeness(values, others), places, other_places))
        return tables

    def between(self, one: Array, other: Array) -> Array:
        shape = Shape.of(self.free)
        varying = self._covariance(self._tables(one, other), shape, one, other)[0]
        return shape.whole(varying, self._across_runs(one, other))

    def _across_runs(self, one: Array, other: Array) -> Array:
        return np.not_equal.outer(*(rows[:, len(self._space.axes) :].any(axis=1) for rows in (one, other)))

    def _covariance(
        self, tables: list[tuple[Array, Array, Array, Array]], shape: Shape, one: Array, other: Array
    ) -> tuple[Array, Array, Array]:
        """Within a run, and without the level: the whole, its joint part, and where two rows are one candidate."""
        total, joint = np.zeros((len(one), len(other))), np.full((len(one), len(other)), shape.joint)
        for (rough, smooth, left, right), alone, mixing, order in zip(tables, *shape[:3], strict=True):
            like = rough + order * (smooth - rough)
            total += (alone * like).take(right, axis=1).take(left, axis=0)
            joint *= (1 - mixing + mixing * like).take(right, axis=1).take(left, axis=0)
        names = [[hash(row.tobytes()) for row in rows[:, : len(tables)]] for rows in (one, other)]
        same = np.equal.outer(*names)
        return total + joint + shape.single * same, joint, same

    def learn(self, rows: Array, values: Array, noise: Array, steps: int) -> None:
        """Resilient propagation, which goes by the gradient's signs and so needs no step size."""
        tables, across = self._tables(rows, rows), self._across_runs(rows, rows)
        members = [np.eye(len(rough))[places] for rough, _, places, _ in tables]
        stride, before = np.full(len(self.free), 0.25), np.zeros(len(self.free))
        for _ in range(steps):
            shape = Shape.of(self.free)
            varying, joint, same = self._covariance(tables, shape, rows, rows)
            inverse = np.linalg.inv(shape.whole(varying, across) + np.diag(noise))
            weights = inverse @ values
            slope = 0.5 * (np.outer(weights, weights) - inverse)
            slope[across] *= shape.carried
            carried = (1 - shape.carried) * np.sum(slope[across] * varying[across])
            joint *= slope
            slopes = np.zeros((3, len(tables)))
            for at, ((rough, smooth, _, _), member) in enumerate(zip(tables, members, strict=True)):
                alone, mixing, order = (part[at] for part in shape[:3])  # pyright: ignore
                like = rough + order * (smooth - rough)
                own, shared = member.T @ slope @ member, member.T @ joint @ member / (1 - mixing + mixing * like)
                slopes[0, at] = alone * np.sum(own * like)
                slopes[1, at] = mixing * (1 - mixing) * np.sum(shared * (like - 1))
                slopes[2, at] = order * (1 - order) * np.sum((alone * own + mixing * shared) * (smooth - rough))
            gradient = np.array([*slopes.ravel(), joint.sum(), shape.single * slope[same].sum(), carried])
            sign = np.sign(gradient + self._pull())
            stride = np.clip(stride * np.where(sign * before < 0, 0.5, 1.2), 0.02, 0.7)
            self.free, before = np.clip(self.free + stride * sign, -10, 5), sign

    def _pull(self) -> Array:
        """The gradient of the prior. The components are drawn to each other, and together to what is usual."""
        away = self.free - self._usual
        each = away[:-3].reshape(3, -1)
        common = each.mean(axis=1, keepdims=True)
        pull = (each - common) / _SPREAD**2 + common / (1.5**2 * each.shape[1] + _SPREAD**2)
        return -np.array([*pull.ravel(), *(away[-3:] / [1.5**2, 1.5**2, 2.5**2])])


class Posterior:
    """Given `values` at `rows`, each with a variance of its own. It works in units of `scale`, around `centre`."""

    def __init__(
        self, kernel: Kernel, rows: Array, values: Array, noise: Array, centre: float = 0, scale: float = 1
    ) -> None:
        self._kernel, self._rows, self._centre, self._scale = kernel, rows, centre, scale
        self._inverse = np.linalg.inv(kernel.between(rows, rows) + np.diag(noise / scale**2))
        self._weights = self._inverse @ ((values - centre) / scale)

    def mean(self, rows: Array) -> Array:
        found = self._kernel.between(rows, self._rows) @ self._weights
        return self._centre + self._scale * found

    def draws(self, rows: Array, count: int, chance: np.random.Generator) -> Array:
        """Joint samples, one in each column. They come in opposite pairs, so their mean is the posterior's."""
        cross = self._kernel.between(rows, self._rows)
        covariance = self._kernel.between(rows, rows) - cross @ self._inverse @ cross.T
        try:
            root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(rows)))
        except np.linalg.LinAlgError:  # rounding, where the data leave almost no doubt
            sizes, directions = np.linalg.eigh(covariance)
            root = directions * np.sqrt(np.maximum(sizes, 0))
        half = root @ chance.standard_normal((len(rows), count // 2))
        mean = cross @ self._weights
        return self._centre + self._scale * (mean[:, None] + np.hstack([half, -half]))

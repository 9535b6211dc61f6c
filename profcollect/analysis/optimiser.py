"""Choosing which configuration to try next, by Bayesian optimisation with a Gaussian process.

It knows nothing of programs: it is told the cost of points, and names untried points.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from profcollect.tools import resting_threads

Array = NDArray[np.float64]
Rows = NDArray[np.intp]

RANDOM_START = 10
_LEAST_TO_MODEL = 3
# From this many trials on, every second one changes a single parameter of the best point. Tuning spaces are
# rugged, and a smooth model alone misses the last few percent.
_LOCAL_FROM = 30
_FIT_EVERY = 5
# These bound the time of a choice, however large the space or the budget.
_MOST_CANDIDATES, _MOST_MODELLED, _MOST_FITTED, _FIT_STEPS = 20_000, 250, 120, 25
# Normal priors on the logarithms of: the weight of a difference in rank, that of any difference, the
# signal's variance and the noise's.
_RANK_PRIOR, _DIFFERENCE_PRIOR, _SIGNAL_PRIOR, _NOISE_PRIOR = (
    (-0.7, 2.0),
    (-4.5, 1.5),
    (0.0, 1.0),
    (-4.6, 2.0),
)


class Optimiser:
    """Minimises a cost over a list of points. The same seed and costs give the same choices."""

    def __init__(self, points: Sequence[Sequence[object]], seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._untried = np.ones(len(points), bool)
        self._costs: dict[int, float] = {}
        codes: list[NDArray[np.int32]] = []
        self._distances, priors = [], []
        for column in zip(*points, strict=True):
            distinct = list(dict.fromkeys(column))
            if len(distinct) > 1:
                code = {value: index for index, value in enumerate(distinct)}
                for table, prior in _features(distinct):
                    self._distances.append((len(codes), table))
                    priors.append(prior)
                codes.append(np.fromiter(map(code.__getitem__, column), np.int32, len(points)))
        self._codes = np.array(codes).reshape(len(codes), len(points))
        self._prior, self._spread = np.array([*priors, _SIGNAL_PRIOR, _NOISE_PRIOR]).T
        self._settings, self._fitted_at = self._prior.copy(), -_FIT_EVERY

    def tell(self, row: int, cost: float | None) -> None:
        """None is a failure."""
        self._untried[row] = False
        self._costs[row] = math.nan if cost is None else cost

    def ask(self, count: int) -> list[int]:
        """Up to `count` untried points, to be measured together."""
        chosen: list[int] = []
        while len(chosen) < count and self._untried.any():
            worked = sum(not math.isnan(cost) for cost in self._costs.values())
            if len(self._costs) < RANDOM_START or worked < _LEAST_TO_MODEL:
                chosen.append(int(self._random.choice(np.flatnonzero(self._untried))))
            else:
                chosen.append(self._most_promising(chosen))
            self._untried[chosen[-1]] = False
        return chosen

    def _most_promising(self, pending: list[int]) -> int:
        with resting_threads():
            from scipy.linalg import cholesky, solve_triangular
            from scipy.special import ndtr

        rows, values = self._observations()
        if len(self._costs) >= self._fitted_at + _FIT_EVERY:
            self._fit(*_thinned(rows, values, _MOST_FITTED))
        rows, values = _thinned(rows, values, _MOST_MODELLED)
        best = int(rows[values.argmin()])
        # A point that is being measured counts as average, which sends the others of its batch elsewhere.
        rows, values = np.append(rows, pending).astype(np.intp), np.append(values, np.zeros(len(pending)))
        candidates = self._candidates(best, len(self._costs) + len(pending))
        signal, noise = np.exp(self._settings[-2:])
        lower = cholesky(self._covariance(rows, rows) + (noise + 1e-6) * np.eye(len(rows)), lower=True)
        inverse = solve_triangular(lower, np.eye(len(rows)), lower=True)
        projected = inverse.astype(np.float32) @ self._covariance(rows, candidates, np.float32)
        mean = (inverse @ values).astype(np.float32) @ projected
        deviation = np.sqrt(np.maximum(signal - np.einsum("ij,ij->j", projected, projected), 1e-9))
        gain = (values.min() - mean) / deviation
        expected = deviation * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / math.sqrt(2 * math.pi))
        return int(candidates[expected.argmax()])

    def _observations(self) -> tuple[Rows, Array]:
        """Standardised logarithms, so that very slow points do not drown the differences among fast ones."""
        costs = np.array(list(self._costs.values()))
        costs[np.isnan(costs)] = np.nanmax(costs)  # which steers away from a failure's neighbours
        if costs.min() > 0:
            costs = np.log(costs)
        # Once more, for the distance from the best: beyond the median, it hardly matters how slow a point is.
        above = costs - costs.min()
        costs = np.log(above + (np.median(above) or above.max() or 1))
        return np.array(list(self._costs)), (costs - costs.mean()) / (costs.std() or 1)

    def _candidates(self, best: int, trials: int) -> Rows:
        changed = (self._codes != self._codes[:, [best]]).sum(axis=0, dtype=np.int16)
        if (
            trials >= _LOCAL_FROM
            and trials % 2
            and len(near := np.flatnonzero(self._untried & (changed == 1)))
        ):
            return near[:_MOST_CANDIDATES]
        rows = np.flatnonzero(self._untried)
        if len(rows) > _MOST_CANDIDATES:  # half near the best, and half anywhere
            order = changed[rows] + self._random.random(len(rows))
            order[self._random.integers(len(rows), size=_MOST_CANDIDATES // 2)] = 0
            rows = rows[np.argpartition(order, _MOST_CANDIDATES)[:_MOST_CANDIDATES]]
        return rows

    def _covariance(self, rows: Rows, others: Rows, kind: type = np.float64) -> Array:
        exponent: Array = np.full((len(rows), len(others)), self._settings[-2], kind)
        for parameter, codes in enumerate(self._codes):
            distinct, places = np.unique(codes[others], return_inverse=True)
            weighted = sum(
                weight * _distance(table, codes[rows], distinct)
                for weight, (owner, table) in zip(np.exp(self._settings), self._distances, strict=False)
                if owner == parameter
            )
            exponent -= np.asarray(weighted, kind)[:, places]
        return np.exp(exponent, out=exponent)

    def _fit(self, rows: Rows, values: Array) -> None:
        """Learn how much each parameter matters, by maximising the marginal likelihood under the priors."""
        from scipy.linalg import cho_factor, cho_solve
        from scipy.optimize import minimize

        codes, identity = self._codes[:, rows], np.eye(len(rows))
        distances = np.array(
            [_distance(table, codes[own], codes[own]).ravel() for own, table in self._distances]
        )

        def loss(settings: Array) -> tuple[float, Array]:
            weights, noise = np.exp(settings[:-2]), np.exp(settings[-1])
            covariance = np.exp(settings[-2] - weights @ distances).reshape(identity.shape)
            factor = cho_factor(covariance + (noise + 1e-6) * identity, check_finite=False)
            inverse = cho_solve(factor, identity, check_finite=False)
            solved = inverse @ values
            slope = (inverse - np.outer(solved, solved)) / 2
            scaled, offsets = (slope * covariance).ravel(), (settings - self._prior) / self._spread
            gradient = np.array([*(-weights * (distances @ scaled)), scaled.sum(), noise * slope.trace()])
            total = values @ solved / 2 + np.log(factor[0].diagonal()).sum() + offsets @ offsets / 2
            return float(total), gradient + offsets / self._spread

        bounds = [(-12.0, 6.0)] * len(self._settings)
        options = {"maxiter": _FIT_STEPS, "maxfun": 2 * _FIT_STEPS}
        self._settings = minimize(
            loss, self._settings, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x  # type: ignore[call-overload]
        self._fitted_at = len(self._costs)


def _features(values: Sequence[object]) -> list[tuple[Array | None, tuple[float, float]]]:
    """The ways in which two of a parameter's values can be apart, each with the prior of its weight.

    A feature gives each value a position from 0 to 1. None stands for whether two values differ at all.
    """
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < len(values) or len(values) == 2:
        return [(None, _RANK_PRIOR)]
    # By rank, 1, 2, 4 and 8 are evenly spaced.
    features = [(np.argsort(np.argsort(numbers)) / (len(values) - 1), _RANK_PRIOR), (None, _DIFFERENCE_PRIOR)]
    # Hardware favours powers of two.
    is_power = np.array([number > 0 and math.log2(number).is_integer() for number in numbers], float)
    if len(values) > 4 and 1 < is_power.sum() < len(values):
        features.append((is_power, _RANK_PRIOR))
    # It also favours multiples of the width of a warp, a vector or a cache line.
    if len(values) > 4 and not is_power.all() and all(isinstance(n, int) and n > 0 for n in numbers):
        twos = np.array([(int(number) & -int(number)).bit_length() for number in numbers], float)
        features.append(((twos - twos.min()) / (np.ptp(twos) or 1), _RANK_PRIOR))
    return features


def _distance(feature: Array | None, codes: NDArray[np.int32], others: NDArray[np.int32]) -> Array:
    if feature is None:
        return np.not_equal.outer(codes, others).astype(float)
    return np.square(np.subtract.outer(feature[codes], feature[others]))


def _thinned(rows: Rows, values: Array, most: int) -> tuple[Rows, Array]:
    """At most `most` observations: the best, and an even sample of the rest."""
    if len(rows) <= most:
        return rows, values
    ranks = np.append(
        np.arange(most // 2), np.linspace(most // 2, len(rows) - 1, most - most // 2).astype(int)
    )
    kept = np.argsort(values, kind="stable")[ranks]
    return rows[kept], values[kept]

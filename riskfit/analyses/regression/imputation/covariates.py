"""The distribution of the columns with gaps, as a chain of regressions (Ibrahim, Chen and Lipsitz 1999).

Each column is regressed on the complete columns, the groups and the gappy columns before it. The outcome is
left to the fitted model itself, so that the imputations agree with its formula.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import expit, log_expit

from riskfit.analyses.regression.imputation.antithetic import opposite
from riskfit.analyses.regression.imputation.columns import Column, with_any_gap
from riskfit.arrays import Floats, Ints

# Of a coefficient's prior, and the first of a group's effects. Features and numbers are standardised.
_SLOPE_VARIANCE, _INTERCEPT_VARIANCE, _FIRST_VARIANCE = 2.0, 25.0, 0.25
_LONGEST_STEP = 3.0  # in log odds
_FIRST_STEPS, _LEAST_SD, _BLUR = 6, 1e-3, 1.8


class _Regression:
    """A linear or logistic regression with group effects, which follows the data as their gaps are refilled.

    Each step moves its mode by Newton's method, and draws its parameters from about that mode.
    """

    def __init__(self, width: int, groups: Sequence[Ints], is_binary: bool) -> None:
        self._groups, self._is_binary, self.sd = groups, is_binary, 1.0
        self._steps = 0
        self._ridge = 1 / np.array([_INTERCEPT_VARIANCE, *[_SLOPE_VARIANCE] * (width - 1)])
        self._modes = [np.zeros(width), *(np.zeros(level.max() + 1) for level in groups)]
        self._drawn, self._variances = list(self._modes), [_FIRST_VARIANCE] * len(groups)

    def _effects(self, parameters: Sequence[Floats], rows: Ints | slice) -> Floats | int:
        return sum(each[level[rows]] for each, level in zip(parameters[1:], self._groups, strict=True))

    def predict(self, features: Floats, rows: Ints | slice) -> Floats:
        return features @ self._drawn[0] + self._effects(self._drawn, rows)

    def _slopes(self, features: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        eta = features @ self._modes[0] + self._effects(self._modes, slice(None))
        if self._is_binary:
            chance = expit(eta)
            return weights * (y - chance), weights * chance * (1 - chance)
        return weights * (y - eta) / self.sd**2, weights / self.sd**2

    def other_effects(
        self, features: Floats, y: Floats, weights: Floats, group: int, count: int, random: Generator
    ) -> Floats:
        """Returns candidates × levels of moves to a group's effects. The first candidate is no move."""
        level, mode, variance = self._groups[group], self._modes[group + 1], self._variances[group]
        slopes, curvatures = self._slopes(features, y, weights)
        doubt = 1 / (np.bincount(level, curvatures) + 1 / variance)
        centres = mode + doubt * (np.bincount(level, slopes) - mode / variance)
        moves = centres + np.sqrt(doubt) * random.standard_normal((count, len(mode))) - self._drawn[group + 1]
        return np.asarray(moves * (np.arange(count) > 0)[:, None])

    def move(self, group: int, levels: Ints, moves: Floats) -> None:
        self._modes[group + 1][levels] += moves
        self._drawn[group + 1][levels] += moves

    def step(self, features: Floats, y: Floats, weights: Floats, random: Generator) -> None:
        def drawn(last: Floats | float, fresh: Floats | float) -> Floats:
            return opposite(last, fresh) if self._steps > _FIRST_STEPS else np.asarray(fresh)

        self._steps += 1
        longest = _LONGEST_STEP if self._is_binary else np.inf
        slopes, curvatures = self._slopes(features, y, weights)
        root = np.linalg.inv(np.linalg.cholesky(features.T * curvatures @ features + np.diag(self._ridge))).T
        step = root @ (root.T @ (slopes @ features - self._ridge * self._modes[0]))
        self._modes[0] = self._modes[0] + step / max(np.abs(features @ step).max() / longest, 1)
        noise = drawn(self._drawn[0] - self._modes[0], root @ random.standard_normal(len(root)))
        self._drawn[0] = self._modes[0] + noise
        for at, level in enumerate(self._groups, 1):
            slopes, curvatures = self._slopes(features, y, weights)
            mode, variance = self._modes[at], self._variances[at - 1]
            doubt = 1 / (np.bincount(level, curvatures) + 1 / variance)
            mode = mode + (doubt * (np.bincount(level, slopes) - mode / variance)).clip(-longest, longest)
            noise = drawn(self._drawn[at] - mode, np.sqrt(doubt) * random.standard_normal(len(mode)))
            self._modes[at], self._drawn[at] = mode, mode + noise
            self._variances[at - 1] = float(np.mean(mode**2 + doubt))
        if not self._is_binary:
            total = weights.sum()
            rough = max(np.sqrt(weights @ (y - self.predict(features, slice(None))) ** 2 / total), _LEAST_SD)
            noise = drawn(np.log(self.sd / rough), np.log(total / random.chisquare(total)) / 2)
            self.sd = max(float(rough * np.exp(noise)), _LEAST_SD)


class _NumberModel:
    """Adds one of the rows' own residuals to a prediction, and takes the nearest of the column's values."""

    def __init__(self, column: Column, width: int, groups: Sequence[Ints]) -> None:
        self._scores, self._regression = column.scores(), _Regression(width, groups, False)
        self._edges, self._residuals = (self._scores[1:] + self._scores[:-1]) / 2, np.zeros(1)
        # Residuals alone could never reach into a tail that the known values lack, least of all if few.
        self._blur = min(_BLUR * float(np.count_nonzero(~column.gaps)) ** -0.2, 1)

    def parts(self, codes: Ints, weights: Floats) -> list[tuple[_Regression, Floats, Floats]]:
        """Returns each regression with its response and weights."""
        return [(self._regression, self._scores[codes], weights)]

    def step(self, features: Floats, codes: Ints, weights: Floats, random: Generator) -> None:
        self._regression.step(features, self._scores[codes], weights, random)
        left = (self._scores[codes] - self._regression.predict(features, slice(None)))[weights > 0]
        self._residuals = (left - left.mean()) * self._regression.sd / max(left.std(), _LEAST_SD)

    def draw(self, features: Floats, rows: Ints, tilt: Floats | None, random: Generator) -> Ints:
        blur = self._blur * self._regression.sd * random.standard_normal(len(rows))
        errors = np.sqrt(1 - self._blur**2) * random.choice(self._residuals, len(rows)) + blur
        return np.searchsorted(self._edges, self._regression.predict(features, rows) + errors)

    def moved(self, features: Floats, rows: Ints, codes: Ints, moves: Floats, random: Generator) -> Ints:
        """Returns the rows' codes, were each regression's prediction moved and their luck the same."""
        return np.searchsorted(self._edges, self._scores[codes] + moves[0])

    def log_density(self, features: Floats, rows: Ints, codes: Ints) -> Floats:
        errors = self._scores[codes] - self._regression.predict(features, rows)
        return -0.5 * (errors / self._regression.sd) ** 2


class _CategoryModel:
    """Asks of each level in turn whether a row that is none of those before it is this one."""

    def __init__(self, column: Column, width: int, groups: Sequence[Ints]) -> None:
        self._regressions = [_Regression(width, groups, True) for _ in column.values[1:]]

    def parts(self, codes: Ints, weights: Floats) -> list[tuple[_Regression, Floats, Floats]]:
        own = enumerate(self._regressions)
        return [(each, (codes == level).astype(float), weights * (codes >= level)) for level, each in own]

    def step(self, features: Floats, codes: Ints, weights: Floats, random: Generator) -> None:
        for regression, y, own in self.parts(codes, weights):
            regression.step(features, y, own, random)

    def _log_chances(self, features: Floats, rows: Ints, moves: Floats | None = None) -> Floats:
        chances = np.zeros((len(self._regressions) + 1, *(rows.shape if moves is None else moves.shape[1:])))
        for level, regression in enumerate(self._regressions):
            eta = regression.predict(features, rows) + (0 if moves is None else moves[level])
            chances[level + 1] = chances[level] + (passed := log_expit(-eta))
            chances[level] += passed + eta
        return chances

    def draw(self, features: Floats, rows: Ints, tilt: Floats | None, random: Generator) -> Ints:
        return _pick(self._log_chances(features, rows) + (0 if tilt is None else tilt[:, None]), random)

    def moved(self, features: Floats, rows: Ints, codes: Ints, moves: Floats, random: Generator) -> Ints:
        chances, own = np.exp(self._log_chances(features, rows, moves)), (codes, 0, np.arange(len(rows)))
        running = chances.cumsum(axis=0)
        luck = running[own] - chances[own] * random.random(len(rows))
        return np.asarray((running[:-1] < luck).sum(axis=0))

    def log_density(self, features: Floats, rows: Ints, codes: Ints) -> Floats:
        return np.asarray(self._log_chances(features, rows)[codes, np.arange(len(rows))])


def _pick(log_weights: Floats, random: Generator) -> Ints:
    """Draws one position along the first axis for each column."""
    running = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return np.asarray((running < random.random(running.shape[1]) * running[-1]).sum(axis=0))


@dataclass(frozen=True)
class Candidates:
    """For some units with gaps, their present values and then some fresh draws."""

    units: Ints
    codes: Ints  # columns × candidates × units
    log_weights: Floats  # candidates × units: how well each accounts for the unit's known values


class Covariates:
    """The columns' values in some units, which are the rows or else a group's levels, and their models."""

    def __init__(
        self, columns: Sequence[Column], codes: Ints, width: int, groups: Sequence[Ints], weights: Floats
    ) -> None:
        """`codes` is columns × units, with the gaps filled. The complete columns have `width` features."""
        self.columns, self.codes, self._groups, self._weights = columns, codes, groups, weights
        self.incomplete = np.flatnonzero(with_any_gap(columns))
        self._bases = [each.features() for each in columns]
        self._widths = np.cumsum([width, *(each.shape[1] for each in self._bases)])
        self._models = [
            (_CategoryModel if column.is_category else _NumberModel)(column, own, groups)
            for column, own in zip(columns, self._widths, strict=False)
        ]
        self._is_started = False

    def fork(self) -> "Covariates":
        other = copy(self)
        other.codes, other._models = self.codes.copy(), deepcopy(self._models)
        return other

    def features(self) -> Floats:
        return np.hstack([basis[codes] for basis, codes in zip(self._bases, self.codes, strict=True)])

    def update(self, complete: Floats, random: Generator) -> None:
        """Draws the models' parameters. The gaps' first values were random, so do not count."""
        features = np.hstack([complete, self.features()])
        for column, model, codes, width in zip(
            self.columns, self._models, self.codes, self._widths, strict=False
        ):
            weights = self._weights * (self._is_started | ~column.gaps)
            for _ in range(1 if self._is_started else _FIRST_STEPS):
                model.step(features[:, :width], codes, weights, random)
        self._is_started = True

    def propose(
        self, complete: Floats, chosen: Ints, count: int, tilts: Mapping[str, Floats], random: Generator
    ) -> Candidates:
        """Makes `count` candidates for each chosen unit, the present one included."""
        units = np.tile(chosen, count)
        codes, log_weights = self.codes[:, units], np.zeros(len(units))
        features = np.empty((len(units), self._widths[-1]))
        features[:, : self._widths[0]] = complete[units]
        is_fresh, is_changed = np.arange(len(units)) >= len(chosen), np.zeros(len(units), dtype=bool)
        for at, (column, model) in enumerate(zip(self.columns, self._models, strict=True)):
            gaps, before = column.gaps[units], features[:, : self._widths[at]]
            if (known := is_changed & ~gaps).any():
                log_weights[known] += model.log_density(before[known], units[known], codes[at, known])
            drawn = gaps & is_fresh
            codes[at, drawn] = model.draw(before[drawn], units[drawn], tilts.get(column.name), random)
            codes[at, gaps] = np.maximum(codes[at, gaps], column.barred)
            features[:, self._widths[at] : self._widths[at + 1]] = self._bases[at][codes[at]]
            is_changed |= gaps
        return Candidates(chosen, codes.reshape(len(codes), count, -1), log_weights.reshape(count, -1))

    def relocate(
        self,
        at: int,
        complete: Floats,
        group: int,
        rows: Ints,
        count: int,
        choose: Callable[[Ints], Ints],
        random: Generator,
    ) -> None:
        """Moves the effects of these rows' levels in one column's model, with the values in their gaps.

        `choose` picks a candidate for each level, from the rows' codes under each.
        """
        column, model, codes = self.columns[at], self._models[at], self.codes[at]
        features = np.hstack([complete, self.features()])[:, : self._widths[at]]
        parts, level = model.parts(codes, self._weights * ~column.gaps), self._groups[group][rows]
        if not parts:
            return
        moves = np.stack(
            [each.other_effects(features, y, own, group, count, random) for each, y, own in parts]
        )
        moved = model.moved(features[rows], rows, codes[rows], moves[:, :, level], random)
        tried = np.where(column.gaps[rows], np.maximum(moved, column.barred), codes[rows])
        chosen, (levels, place) = choose(tried), np.unique(level, return_inverse=True)
        codes[rows] = tried[chosen[place], np.arange(len(rows))]
        for (regression, _, _), own in zip(parts, moves, strict=True):
            regression.move(group, levels, own[chosen, levels])

    def accept(self, candidates: Candidates, chosen: Ints) -> None:
        self.codes[:, candidates.units] = candidates.codes[:, chosen, np.arange(len(chosen))]

"""Score tests: whether a fit would gain from further columns, told without fitting them.

A row's score is the slope of its log density along one of the family's linear predictors. Were some column
missing from that predictor, the scores would follow it. Each test allows for what the fitted coefficients and
group effects have already absorbed, as in a linear mixed model (Lin 1997), and so keeps its power.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from operator import add

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import chdtrc

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.sample import Sample, thinned
from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.families.family import Predicted
from riskfit.model.layout import Layout, PenalisedTerm
from riskfit.model.precision import unit_precision
from riskfit.posterior.chunks import map_pieces

# The outcome less its mean. It belongs to no parameter, and is tested in the same way as a score.
ERROR = "error"

_STEP = 1e-5
# More thresholds than this are moved together with their neighbours.
_MOST_THRESHOLDS = 6
# Past this many, the effects of a second large group are taken as known, which only makes the tests cautious.
_MOST_CROSSED_EFFECTS = 1500
# A direction with less than this share of its variance left has been fitted already.
_ABSORBED = 2e-3


@dataclass(frozen=True)
class RowScores:
    """Each observation's score and information, averaged over draws."""

    observed: Mapping[str, Floats]  # by parameter
    # By pairs of parameters: the product of their scores in simulated data, and in the real data.
    information: Mapping[tuple[str, str], Floats]
    products: Mapping[tuple[str, str], Floats]
    thresholds: tuple[str, ...]  # those parameters that move an ordered response's thresholds
    outcome: Floats  # of an ordered response, whether it is at the highest level

    def dispersion(self, parameter: str) -> float:
        pair = parameter, parameter
        return max(float(self.products[pair].sum() / (self.information[pair].sum() or np.inf)), 1)


def _nudged(predicted: Predicted) -> Iterator[tuple[str, Predicted, Floats | float]]:
    """Returns the distributions with each parameter moved by a small step, and the steps."""
    is_in_units = predicted.link == "identity"
    step = _STEP * np.exp(predicted.extras["sigma"]) if is_in_units else _STEP
    eta = predicted.eta + np.maximum(step, 1e-13 * np.abs(predicted.eta))
    yield "mu", replace(predicted, eta=eta), eta - predicted.eta
    for name, values in predicted.extras.items():
        yield name, replace(predicted, extras={**predicted.extras, name: values + _STEP}), _STEP
    if (count := len(predicted.thresholds)) > 1 and not predicted.extras:
        knots = np.linspace(0, count - 1, min(count, _MOST_THRESHOLDS))
        for number, peak in enumerate(np.eye(len(knots))):
            moves = _STEP * np.interp(np.arange(count), knots, peak)
            yield (
                f"threshold {number}",
                replace(predicted, thresholds=(predicted.thresholds.T + moves).T),
                _STEP,
            )


def row_scores(layout: Layout, sample: Sample, read: DrawReader, draws: int, seed: int) -> RowScores:
    fitted = distributions(layout, sample.matrices, thinned(read, draws), draws)
    family, top = fitted.family, len(layout.thresholds)

    def outcome(y: Floats) -> Floats:
        return (y == top).astype(float) if top else y

    @np.errstate(all="ignore")
    def of_chunk(rows: slice) -> tuple[list[str], Floats]:
        predicted = fitted.at(rows)
        nudged = list(_nudged(predicted))
        mean = family.probabilities(predicted)[-1] if top else family.mean(predicted)

        def scores_of(y: Floats) -> Floats:
            here = family.log_density(y, predicted)
            slopes = [(family.log_density(y, moved) - here) / step for _, moved, step in nudged]
            return np.nan_to_num([*slopes, outcome(y) - mean], posinf=0, neginf=0).clip(-1e100, 1e100)

        real = scores_of(sample.response[rows, None])
        simulated = scores_of(family.sample(np.random.default_rng([seed, rows.start]), predicted))
        pairs = list(combinations_with_replacement(range(len(real)), 2))
        products = [np.einsum("rd,rd->r", each[a], each[b]) for each in (simulated, real) for a, b in pairs]
        return [*(name for name, _, _ in nudged), ERROR], np.vstack([real.sum(axis=2), *products]) / draws

    pieces = list(map_pieces(of_chunk, fitted.chunks()))
    names, figures = pieces[0][0], iter(np.concatenate([piece for _, piece in pieces], axis=1))
    observed = {name: next(figures) for name in names}
    information, products = (
        {
            pair: values
            for (a, b), values in zip(combinations_with_replacement(names, 2), figures, strict=False)
            for pair in ((a, b), (b, a))
        }
        for _ in range(2)
    )
    thresholds = tuple(name for name in names if top and name not in ("mu", ERROR))
    return RowScores(observed, information, products, thresholds, outcome(sample.response))


@dataclass(frozen=True)
class ColumnBlock:
    """Columns of one parameter's linear predictor."""

    parameter: str
    columns: sparse.csr_array
    precision: sparse.csr_array  # of their prior, which is zero unless they are pooled
    pull: Floats  # the prior's: the precision times the posterior mean


def free_block(parameter: str, columns: Floats | sparse.csr_array) -> ColumnBlock:
    width = columns.shape[1]
    return ColumnBlock(
        parameter, sparse.csr_array(columns), sparse.csr_array((width, width)), np.zeros(width)
    )


def _pooled_block(parameter: str, columns: sparse.csr_array, effects: Floats) -> ColumnBlock:
    """Builds the block of pooled `effects` (levels × coefficients × draws).

    Their own spread stands in for that of their prior.
    """
    covariance = np.einsum("lad,lbd->ab", effects, effects) / (effects.shape[0] * effects.shape[2])
    precision = np.linalg.inv(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-200))
    whole = sparse.kron(sparse.eye_array(len(effects)), precision, format="csr")
    return ColumnBlock(parameter, columns, whole, (effects.mean(axis=2) @ precision).ravel())


def _structured_block(
    parameter: str, columns: sparse.csr_array, term: PenalisedTerm, read: DrawReader
) -> ColumnBlock:
    """The term's own precision ties its weights together, and their own spread stands in for its SD."""
    assert term.precision
    weights, unit = read(term.weights), unit_precision(term, read)
    variance = np.sum(weights * (unit @ weights)) / (term.precision.rank * weights.shape[1]) + 1e-200
    return ColumnBlock(parameter, columns, unit / variance, unit @ weights.mean(axis=1) / variance)


def _centred(columns: sparse.csr_array) -> sparse.csr_array:
    """Centres numbers such as years, which would be collinear with the intercept. Factors stay sparse."""
    counts = np.bincount(columns.indices, minlength=columns.shape[1])
    means = np.where(counts == columns.shape[0], columns.sum(axis=0) / columns.shape[0], 0)
    return sparse.csr_array(
        (columns.data - means[columns.indices], columns.indices, columns.indptr), columns.shape
    )


@dataclass(frozen=True)
class Test:
    p: float
    gain: float  # the chi-squared statistic less its degrees of freedom
    # How far each coefficient of the mean would move if the columns were added, in its present SDs.
    sway: Floats


@dataclass(frozen=True)
class FittedColumns:
    """All the columns that a model has. The last block holds the mean's coefficients."""

    scores: RowScores
    blocks: Sequence[ColumnBlock]

    def including(self, parameters: Sequence[str], columns: Floats) -> "FittedColumns":
        added = [free_block(parameter, columns) for parameter in parameters]
        return replace(self, blocks=[*self.blocks[:-1], *added, self.blocks[-1]])

    @cached_property
    def _columns(self) -> dict[str, sparse.csr_array]:
        """Returns the columns by parameter, with zeros in the place of the other parameters' columns."""
        return {
            parameter: sparse.hstack(
                [
                    each.columns if each.parameter == parameter else sparse.csr_array(each.columns.shape)
                    for each in self.blocks
                ],
                format="csr",
            )
            for parameter in dict.fromkeys(each.parameter for each in self.blocks)
        }

    @cached_property
    def _weighted(self) -> dict[str, sparse.csr_array]:
        """The covariance of each coefficient's score with a parameter's, as coefficients × observations."""
        information = self.scores.information
        return {
            a: reduce(
                add, (x.multiply(information[a, b][:, None]) for b, x in self._columns.items())
            ).T.tocsr()
            for a in self.scores.observed
        }

    @cached_property
    def _precision(self) -> sparse.csr_array:
        return sparse.block_diag([each.precision for each in self.blocks], format="csr")

    @cached_property
    def _factor(self) -> tuple[SuperLU, Floats]:
        total = sum(self._weighted[a] @ columns for a, columns in self._columns.items()) + self._precision
        scale = 1 / np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1))[:, None]
        scaled = total.multiply(scale).multiply(scale.T) + 1e-9 * sparse.eye_array(len(scale))
        # The largest group comes first, so this order fills in little.
        return splu(scaled.tocsc(), "NATURAL", 0, options={"SymmetricMode": True}), scale

    def _solve(self, right: Floats) -> Floats:
        factor, scale = self._factor
        return scale * factor.solve(scale * right)

    @cached_property
    def _gradient(self) -> Floats:
        pull = np.concatenate([each.pull for each in self.blocks])
        return sum(self.scores.observed[a] @ columns for a, columns in self._columns.items()) - pull

    @cached_property
    def _coefficient_sds(self) -> Floats:
        size, count = len(self._gradient), self.blocks[-1].columns.shape[1]
        units = (np.eye(size, 1, position - size) for position in range(count, 0, -1))
        return np.sqrt([(unit.T @ self._solve(unit)).item() for unit in units])

    def test(self, parameters: Sequence[str], columns: Floats, sway: bool = False) -> Test:
        """Tests adding the columns to each of the parameters, with separate coefficients in each."""
        scores = self.scores
        shared = np.hstack([self._weighted[a] @ columns for a in parameters])
        absorbed = self._solve(shared)
        score = np.concatenate([scores.observed[a] @ columns for a in parameters]) - self._gradient @ absorbed
        whole = np.block(
            [
                [columns.T @ (scores.information[a, b][:, None] * columns) for b in parameters]
                for a in parameters
            ]
        )
        # On the scale of the variance that the columns would have had if nothing were fitted.
        sizes = np.sqrt(np.where(np.diag(whole) > 0, np.diag(whole), np.inf))
        variances, directions = np.linalg.eigh((whole - shared.T @ absorbed) / np.outer(sizes, sizes))
        kept = variances > _ABSORBED * 1e-2 if ERROR not in parameters else variances > _ABSORBED
        directions = directions[:, kept] / sizes[:, None]
        estimate = directions @ (score @ directions / variances[kept])
        statistic, degrees, moves = float(score @ estimate), int(kept.sum()), -absorbed @ estimate
        if not statistic > degrees > 0:
            return Test(1.0, 0.0, np.zeros(self.blocks[-1].columns.shape[1]))
        shifts = {a: each @ moves for a, each in self._columns.items()}
        for a, part in zip(parameters, estimate.reshape(len(parameters), -1), strict=True):
            shifts[a] = shifts.get(a, 0) + columns @ part
        seen = moves @ (self._precision @ moves)
        seen += sum((scores.products[a, b] * shifts[a]) @ shifts[b] for a in shifts for b in shifts)
        # Too narrow a family inflates every test. A third of the variance seen in these very rows keeps one
        # odd row, or a few rare events, from passing for a pattern, much as in Bernstein's inequality.
        inflation = max(*map(scores.dispersion, parameters), (2 + seen / statistic) / 3)
        sds = self._coefficient_sds if sway else np.empty(0)
        return Test(
            float(chdtrc(degrees, statistic / inflation)),
            statistic - degrees * inflation,
            np.abs(moves[len(moves) - len(sds) :]) / sds,
        )


def fitted_columns(layout: Layout, sample: Sample, read: DrawReader, draws: int, seed: int) -> FittedColumns:
    scores, few, count = row_scores(layout, sample, read, draws, seed), thinned(read, draws), len(sample)
    pooled, free = [], []
    for predictor, columns in zip(layout.predictors, sample.matrices.predictors, strict=True):
        for term, each in zip(predictor.pooled, columns.pooled, strict=True):
            if isinstance(term, PenalisedTerm) and term.precision:
                pooled.append(_structured_block(predictor.parameter, each.matrix(term.levels), term, few))
                continue
            effects = np.stack([few(names) for names in term.effects], axis=1)
            by_sd = effects.reshape(-1, len(term.sds), effects.shape[2])
            pooled.append(_pooled_block(predictor.parameter, each.matrix(len(effects)), by_sd))
        free.append(free_block(predictor.parameter, _centred(columns.population)))
    pooled.sort(key=lambda each: -len(each.pull))
    pooled[1:] = [each for each in pooled[1:] if len(each.pull) <= _MOST_CROSSED_EFFECTS]
    intercepts = [free_block(name, np.ones((count, 1))) for name in scores.observed if name != ERROR]
    return FittedColumns(scores, [*pooled, *intercepts, *free[::-1]])

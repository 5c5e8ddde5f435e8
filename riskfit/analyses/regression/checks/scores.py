"""Score tests: whether a fit would gain from further columns, told without fitting them.

A row's score is the slope of its log density along one of the family's linear predictors. Were some column
missing from that predictor, the scores would follow it. Each test allows for what the fitted coefficients and
group effects have already absorbed, as in a linear mixed model (Lin 1997), and so keeps its power.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU
from scipy.special import chdtrc

from riskfit.analyses.regression.checks.censored import Windows
from riskfit.analyses.regression.checks.patterns import shared_variance
from riskfit.analyses.regression.distributions import Distributions
from riskfit.analyses.regression.entries import Entries
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Bools, Floats, Ints
from riskfit.draws import DrawReader
from riskfit.engine.pointwise import SCORED_KERNELS, count_scores
from riskfit.model.censoring.bounds import Bounds, log_likelihood
from riskfit.model.factoring import factorise, least_degree_first
from riskfit.model.families.family import Predicted
from riskfit.model.layout import Layout, PenalisedTerm
from riskfit.model.precision import smooth_share, unit_precision
from riskfit.posterior.chunks import chunks, map_pieces

# The outcome less its mean. It belongs to no parameter, and is tested in the same way as a score.
# Censored outcomes and those with a flexible baseline have none, and the mean's score takes its place.
ERROR = "error"

_CELLS_AT_ONCE = 2**15
_STEP, _LARGEST = 1e-5, 1e100
# More thresholds than this are moved together with their neighbours.
_MOST_THRESHOLDS = 6
# Past this many, the effects of a second large group are taken as known, which only makes the tests cautious.
_MOST_CROSSED_EFFECTS = 1500
# A direction with less than this share of its variance left has been fitted already.
_ABSORBED = 2e-3
# No check acts on a p-value above this, and the allowances for overdispersion could only raise it.
_HOPELESS = 0.2
# The allowance for clusters is dearer, and is made only for a p-value that could lead to a suspicion.
_ACTED_ON = 0.1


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


def _bounded(values: Floats) -> Floats:
    if np.vdot(values, values) <= _LARGEST**2:
        return values
    return np.nan_to_num(values, posinf=0, neginf=0).clip(-_LARGEST, _LARGEST)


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


def _natural_scores(fitted: Distributions, response: Floats) -> RowScores:
    """Under a natural link the score is the error, and its information the variance, exactly."""

    @np.errstate(all="ignore")
    def of_chunk(rows: slice) -> Floats:
        predicted, even = fitted.at(rows), np.full(fitted.draws, 1 / fitted.draws)
        errors = _bounded(response[rows, None] - fitted.family.mean(predicted))
        return np.stack(
            [each @ even for each in (errors, _bounded(fitted.family.variance(predicted)), errors**2)]
        )

    pieces = map_pieces(of_chunk, chunks(len(response), fitted.draws, _CELLS_AT_ONCE))
    figures: list[Floats] = [*np.concatenate(list(pieces), axis=1)]
    errors, variances, squares = figures
    names = "mu", ERROR
    information, products = (dict.fromkeys(product(names, names), each) for each in (variances, squares))
    return RowScores(dict.fromkeys(names, errors), information, products, (), response)


def row_scores(layout: Layout, sample: Sample, read: DrawReader, draws: int, seed: int) -> RowScores:
    """`read` gives `draws` draws."""
    fitted = sample.distributions(layout, read, draws)
    family, top = fitted.family, len(layout.thresholds) * bool(fitted.family.ordinal)
    windows = sample.bounds and Windows.of(sample.bounds, seed)
    has_errors = not (windows or family.has_baseline)
    if layout.link == family.natural_link and has_errors:
        return _natural_scores(fitted, sample.response)
    is_compiled = family.kernel in SCORED_KERNELS and not (windows or family.ordinal)

    def outcome(y: Floats) -> Floats:
        return (y == top).astype(float) if top else y

    @np.errstate(all="ignore")
    def of_chunk(rows: slice) -> tuple[list[str], Floats]:
        predicted = fitted.at(rows)
        nudged = [] if is_compiled else list(_nudged(predicted))
        names = ["mu", *predicted.extras] if is_compiled else [name for name, _, _ in nudged]
        mean = family.probabilities(predicted)[-1] if top else family.mean(predicted) if has_errors else 0

        def scores_of(y: Floats, bounds: Bounds | None) -> list[Floats]:
            if is_compiled:
                slopes = count_scores(family, y, predicted)
            else:
                here = log_likelihood(family, y, bounds, predicted)
                slopes = [(log_likelihood(family, y, bounds, at) - here) / step for _, at, step in nudged]
            return [_bounded(each) for each in (*slopes, outcome(y) - mean if has_errors else slopes[0])]

        real = scores_of(sample.response[rows, None], sample.bounds and sample.bounds[rows, None])
        drawn = family.sample(np.random.default_rng([seed, rows.start]), predicted)
        simulated = scores_of(drawn, windows.recorded(drawn, rows) if windows else None)
        pairs = list(combinations_with_replacement(range(len(real)), 2))
        products = [np.einsum("rd,rd->r", each[a], each[b]) for each in (simulated, real) for a, b in pairs]
        totals = [np.einsum("rd->r", each) for each in real]
        return [*names, ERROR], np.stack([*totals, *products]) / draws

    pieces = list(map_pieces(of_chunk, chunks(len(fitted.trials), fitted.draws, _CELLS_AT_ONCE)))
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
    thresholds = tuple(name for name in names if layout.thresholds and name not in ("mu", ERROR))
    return RowScores(observed, information, products, thresholds, outcome(sample.response))


@dataclass(frozen=True)
class ColumnBlock:
    """Columns of one parameter's linear predictor."""

    parameter: str
    columns: Entries
    precision: Entries  # of their prior, which is zero unless they are pooled
    pull: Floats  # the prior's: the precision times the posterior mean


def _free_block(parameter: str, columns: Entries, width: int) -> ColumnBlock:
    return ColumnBlock(parameter, columns, Entries(np.arange(0), np.arange(0), np.empty(0)), np.zeros(width))


def _dense_block(parameter: str, columns: Floats) -> ColumnBlock:
    return _free_block(parameter, Entries.of_dense(columns), columns.shape[1])


def _pooled_block(parameter: str, columns: Entries, effects: Floats) -> ColumnBlock:
    """Builds the block of pooled `effects` (levels × coefficients × draws).

    Their own spread stands in for that of their prior.
    """
    levels, width, draws = effects.shape
    covariance = np.einsum("lad,lbd->ab", effects, effects) / (levels * draws)
    precision = np.linalg.inv(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-200))
    level, a, b = np.indices((levels, width, width)).reshape(3, -1)
    whole = Entries(level * width + a, level * width + b, precision[a, b])
    return ColumnBlock(parameter, columns, whole, (effects.mean(axis=2) @ precision).ravel())


def _structured_block(parameter: str, columns: Entries, term: PenalisedTerm, read: DrawReader) -> ColumnBlock:
    """The term's own precision ties its weights together, and their own spread stands in for its SD."""
    assert term.precision
    weights, unit = read(term.weights), unit_precision(term, read)
    variance = np.sum(weights * (unit @ weights)) / (term.precision.rank * weights.shape[1]) + 1e-200
    precision = Entries.of(sparse.csr_array(unit / variance))
    return ColumnBlock(parameter, columns, precision, unit @ weights.mean(axis=1) / variance)


def _area_block(parameter: str, columns: Entries, term: PenalisedTerm, read: DrawReader) -> ColumnBlock:
    """Has a column for each area's independent effect, and then one for its smooth effect."""
    variance, share = np.mean(read([term.sd.name]) ** 2) + 1e-100, smooth_share(term, read)
    unit, identity = unit_precision(term, read), sparse.eye_array(term.levels, format="csr")
    order = least_degree_first(unit)
    # A weak prior on the field's mean stands in for its sum of zero.
    smooth = (unit[order][:, order] + identity / term.levels) / (variance * share)
    rough, effects = identity / (variance * (1 - share)), read(term.weights).mean(axis=1)[order]
    pull = smooth @ factorise(smooth + rough).solve(rough @ effects)
    own = columns._replace(columns=np.argsort(order)[columns.columns])
    precision = Entries.of(sparse.block_diag([rough, smooth], "csr"))
    return ColumnBlock(parameter, Entries.joined([own, own], [0, term.levels]), precision, np.tile(pull, 2))


def _population_block(parameter: str, matrix: sparse.csr_array) -> ColumnBlock:
    """Centres numbers such as years, which would be collinear with the intercept. Factors stay sparse."""
    (height, width), (rows, columns, values) = matrix.shape, Entries.of(matrix)
    is_full = np.bincount(columns, minlength=width) == height
    means = np.where(is_full, np.bincount(columns, values, width) / height, 0)
    return _free_block(parameter, Entries(rows, columns, values - means[columns]), width)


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
    # Ways to divide the rows into clusters that may err together. Few tests get far enough to need them.
    clusterings: Callable[[], Sequence[Ints]] = tuple

    def including(self, parameters: Sequence[str], columns: Floats) -> "FittedColumns":
        added = [_dense_block(parameter, columns) for parameter in parameters]
        return replace(self, blocks=[*self.blocks[:-1], *added, self.blocks[-1]])

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((len(each.pull) for each in self.blocks[:-1]), initial=0))

    @cached_property
    def _owners(self) -> dict[str, Bools]:
        """Marks each parameter's own coefficients."""
        owners = np.repeat([each.parameter for each in self.blocks], [len(each.pull) for each in self.blocks])
        return {each.parameter: owners == each.parameter for each in self.blocks}

    @cached_property
    def _entries(self) -> Entries:
        return Entries.joined([each.columns for each in self.blocks], self._starts)

    @cached_property
    def _columns(self) -> sparse.csr_array:
        shape = len(self.scores.outcome), sum(len(each.pull) for each in self.blocks)
        return self._entries.by_rows(shape)

    @cached_property
    def _weighted(self) -> dict[str, sparse.csc_array]:
        """The covariance of each coefficient's score with a parameter's, as coefficients × observations."""
        x, names = self._columns, list(self._owners)
        owner = np.argmax([*self._owners.values()], axis=0)
        places = owner[x.indices] * x.shape[0] + Entries.of(x).rows
        return {
            a: sparse.csc_array(
                (
                    x.data * np.concatenate([self.scores.information[a, b] for b in names])[places],
                    x.indices,
                    x.indptr,
                ),
                x.shape[::-1],
            )
            for a in self.scores.observed
        }

    @cached_property
    def _precision(self) -> Entries:
        return Entries.joined([each.precision for each in self.blocks], self._starts, is_diagonal=True)

    @cached_property
    def _factor(self) -> tuple[SuperLU, Floats]:
        x, size, parts = self._columns.tocsc(), self._columns.shape[1], [self._precision]
        for a, is_own in self._owners.items():
            own = np.flatnonzero(is_own)
            product = self._weighted[a] @ (x if len(own) == size else x[:, own])
            parts.append(Entries(product.indices, np.repeat(own, np.diff(product.indptr)), product.data))
        rows, columns, values = Entries.joined(parts, [0] * len(parts))
        diagonal, every = np.bincount(rows, values * (rows == columns), size), np.arange(size)
        scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        scaled = Entries(rows, columns, values * scale[rows] * scale[columns])
        rows, columns, values = Entries.joined([scaled, Entries(every, every, np.full(size, 1e-9))], [0, 0])
        total = sparse.csc_array((values, (rows, columns)), (size, size))
        # The largest group comes first, so this order fills in little.
        return factorise(total), scale[:, None]

    def _solve(self, right: Floats) -> Floats:
        factor, scale = self._factor
        return scale * factor.solve(scale * right)

    @cached_property
    def _gradient(self) -> Floats:
        pull = np.concatenate([each.pull for each in self.blocks])
        totals = [
            self._entries.totals(self.scores.observed[a], len(pull)) * own for a, own in self._owners.items()
        ]
        return sum(totals) - pull

    @cached_property
    def _coefficient_sds(self) -> Floats:
        size, count = len(self._gradient), len(self.blocks[-1].pull)
        units = (np.eye(size, 1, position - size) for position in range(count, 0, -1))
        return np.sqrt([(unit.T @ self._solve(unit)).item() for unit in units])

    def error_totals(self, columns: Floats, trend: Floats) -> tuple[Floats, Floats, Floats]:
        """Sums the errors over each column of indicators that the fit has not absorbed.

        Returns those totals, their covariance, and what each observation adds to each once the errors'
        regression on the columns of `trend` is taken away.
        """
        scores, shared = self.scores, self._weighted[ERROR] @ columns
        absorbed, whole = (
            self._solve(shared),
            columns.T @ (scores.information[ERROR, ERROR][:, None] * columns),
        )
        errors, variances = scores.observed[ERROR], scores.information[ERROR, ERROR]
        totals, covariance = errors @ columns - self._gradient @ absorbed, whole - shared.T @ absorbed
        shift = trend @ np.linalg.lstsq((trend.T * variances) @ trend, errors @ trend)[0]
        rest = {a: scores.observed[a] - scores.information[a, ERROR] * shift for a in scores.observed}
        parts = rest[ERROR][:, None] * columns
        for a, own in self._owners.items():
            parts -= rest[a][:, None] * (self._columns @ (absorbed * own[:, None]))
        kept = covariance.diagonal() > _ABSORBED * whole.diagonal()
        return totals[kept], covariance[np.ix_(kept, kept)], parts[:, kept]

    def test(self, parameters: Sequence[str], columns: Floats, sway: bool = False) -> Test:
        """Tests adding the columns to each of the parameters, with separate coefficients in each."""
        scores = self.scores
        shared = np.concatenate([self._weighted[a] @ columns for a in parameters], axis=1)
        absorbed = self._solve(shared)
        score = np.concatenate([scores.observed[a] @ columns for a in parameters]) - self._gradient @ absorbed
        whole = np.concatenate(
            [
                np.concatenate([(columns.T * scores.information[a, b]) @ columns for b in parameters], axis=1)
                for a in parameters
            ]
        )
        # On the scale of the variance that the columns would have had if nothing were fitted.
        sizes = np.sqrt(np.where(whole.diagonal() > 0, whole.diagonal(), np.inf))
        variances, directions = np.linalg.eigh((whole - shared.T @ absorbed) / (sizes[:, None] * sizes))
        kept = variances > _ABSORBED * 1e-2 if ERROR not in parameters else variances > _ABSORBED
        directions = directions[:, kept] / sizes[:, None]
        estimate = directions @ (score @ directions / variances[kept])
        statistic, degrees, moves = float(score @ estimate), int(kept.sum()), -absorbed @ estimate
        if not statistic > degrees > 0:
            return Test(1.0, 0.0, np.zeros(len(self.blocks[-1].pull)))
        if (least := float(chdtrc(degrees, statistic))) > _HOPELESS:
            return Test(least, 0.0, np.zeros(len(self.blocks[-1].pull)))
        shifts = {a: self._columns @ (moves * own) for a, own in self._owners.items()}
        for a, part in zip(parameters, estimate.reshape(len(parameters), -1), strict=True):
            shifts[a] = shifts.get(a, 0) + columns @ part
        seen = (moves[self._precision.rows] * moves[self._precision.columns]) @ self._precision.values
        seen += sum((scores.products[a, b] * shifts[a]) @ shifts[b] for a in shifts for b in shifts)
        # Too narrow a family inflates every test. A third of the variance seen in these very rows keeps one
        # odd row, or a few rare events, from passing for a pattern, much as in Bernstein's inequality.
        inflation = max(*map(scores.dispersion, parameters), (2 + seen / statistic) / 3)
        for a in dict.fromkeys("mu" if each == ERROR else each for each in parameters):
            explained = np.sum([scores.information[a, b] * shifts[b] for b in shifts], axis=0)
            if chdtrc(degrees, statistic / inflation) <= _ACTED_ON:
                alike = shared_variance(
                    self.clusterings(), scores.observed[a], scores.information[a, a], explained
                )
                inflation += alike / statistic
        sds = self._coefficient_sds if sway else np.empty(0)
        return Test(
            float(chdtrc(degrees, statistic / inflation)),
            statistic - degrees * inflation,
            np.abs(moves[len(moves) - len(sds) :]) / sds,
        )


def fitted_columns(layout: Layout, sample: Sample, read: DrawReader, draws: int, seed: int) -> FittedColumns:
    """`read` gives `draws` draws."""
    scores, count = row_scores(layout, sample, read, draws, seed), len(sample)
    pooled, free = [], []
    for predictor, columns in zip(layout.predictors, sample.matrices.predictors, strict=True):
        for term, each in zip(predictor.pooled, columns.pooled, strict=True):
            entries = Entries.by_level(each)
            if isinstance(term, PenalisedTerm) and term.precision:
                block = _area_block if term.is_over_areas else _structured_block
                pooled.append(block(predictor.parameter, entries, term, read))
                continue
            effects = np.stack([read(names) for names in term.effects], axis=1)
            by_sd = effects.reshape(-1, len(term.sds), effects.shape[2])
            pooled.append(_pooled_block(predictor.parameter, entries, by_sd))
        # A constant coefficient absorbs nothing, as if its prior were very tight.
        held = np.flatnonzero([each.prior.is_constant for each in predictor.coefficients])
        slopes = _population_block(predictor.parameter, columns.population)
        free.append(replace(slopes, precision=Entries(held, held, np.full(len(held), _LARGEST))))
    pooled.sort(key=lambda each: -len(each.pull))
    pooled[1:] = [each for each in pooled[1:] if len(each.pull) <= _MOST_CROSSED_EFFECTS]
    intercepts = [_dense_block(name, np.ones((count, 1))) for name in scores.observed if name != ERROR]
    return FittedColumns(scores, [*pooled, *intercepts, *free[::-1]])

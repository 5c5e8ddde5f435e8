"""Default priors. Each is stated in units that the data supply, so a change of units leaves the fit alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.expressions.summaries import mean, sd
from riskfit.model.design import Term, Variable
from riskfit.model.distributions import LARGEST, SMALLEST, parse_prior
from riskfit.model.families.family import Extra, Family, Ordinal
from riskfit.model.families.links import LINKS
from riskfit.model.layout import Prior
from riskfit.model.matrices import Observations
from riskfit.model.moments import Moments

LKJ = Prior(distribution="lkj", arguments=(1.0,))
# Of a Student group term. Half of it is below 5, where a level that is far out is left there.
DF = Prior(distribution="lognormal", arguments=(1.5, 1.0))
# Of ar1(), cut to lie between -1 and 1. Shocks to accident rates linger more often than they reverse.
RHO = Prior(distribution="normal", arguments=(0.5, 0.5))
# Of bym2(): the share of the areas' variance that neighbours have in common.
SPATIAL_SHARE = Prior(distribution="beta", arguments=(2.0, 2.0))
# Of intercepts, thresholds and coefficients, in units of the linear predictor.
_WIDTH = 5.0


@dataclass(frozen=True)
class Scale:
    """Of a linear predictor."""

    centre: float
    unit: float = 1.0  # 1 on a log or logit scale, and otherwise the response's SD
    variation: float = 2.5  # the scale of the prior on an SD
    intercept: Prior | None = None  # where it does not follow from the rest


def mean_scale(
    family: Family, link: str, observations: Observations, weights: Floats, has_errors: bool
) -> Scale:
    used = weights > 0
    y, trials, w = (
        observations.stand_ins(family.is_discrete)[used],
        observations.matrices.trials[used],
        weights[used],
    )
    offset = observations.matrices.predictors[0].offset[used]
    if family.support == "ordered" or family.has_baseline:
        return Scale(mean(offset, w))
    if family.has_trials:
        share = (np.sum(w * y) + 0.5) / (np.sum(w * trials) + 1)
        return Scale(float(LINKS[link].forward(np.minimum(share, 1 - 1e-15))) - mean(offset, w * trials))
    if family.zeros == "hurdle" and y.any():
        # The mean speaks only of the rows that cleared the hurdle, which are at least 1.
        y, w, offset = y[y > 0] - 1, w[y > 0], offset[y > 0]
    if link == "log":
        total = np.sum(w * np.abs(y)) + (0.5 if family.is_discrete else 0)
        return Scale(
            math.log(total or 1) - math.log(np.sum(w * np.exp(offset - offset.max()))) - offset.max()
        )
    if family.support == "positive":
        return Scale(mean(np.log(y) - offset, w))
    # A few published estimates may agree by chance far more closely than their standard errors warrant.
    error = math.exp(np.median(observations.matrices.predictors[-1].offset[used])) if has_errors else 0
    spread = math.hypot(sd(y - offset, w), error) or 1.0
    return Scale(mean(y - offset, w), spread, spread)


def residual_scale(family: Family, link: str, observations: Observations, weights: Floats) -> float:
    """Returns roughly the largest value that sigma could have."""
    y = observations.stand_ins(is_discrete=False)
    y = np.log(y) if family.support == "positive" else y
    return sd(y - observations.matrices.predictors[0].offset if link == "identity" else y, weights) or 1.0


def extra_scale(extra: Extra, residual: float) -> Scale:
    """Narrows the prior of an extra's intercept, since the data often bound it on one side only."""
    if extra.link == "logit":
        return Scale(0.0, intercept=Prior(distribution="logistic", arguments=(0.0, 1.0)))
    centre = math.log(residual) if extra.default_prior is None else 0.0
    return Scale(centre, intercept=_student(3, centre, 2.5))


def constant_prior(extra: Extra, residual: float) -> Prior:
    return parse_prior(extra.default_prior) if extra.default_prior else _student(3, 0, residual)


def intercept_prior(scale: Scale) -> Prior:
    return scale.intercept or _student(3, scale.centre, _WIDTH * scale.unit)


def threshold_priors(ordinal: Ordinal, link: str, scale: Scale, rows_by_level: Floats) -> list[Prior]:
    centres = LINKS[link].forward(np.minimum(ordinal.threshold_shares(rows_by_level + 0.5), 1 - 1e-15))
    return [_student(3, centre + scale.centre, _WIDTH) for centre in centres]


def baseline_priors(
    knots: Sequence[float], scale: Scale, observations: Observations, weights: Floats
) -> list[Prior]:
    """Centres each knot's log cumulative hazard by the share of rows with an event by then."""
    log_times = np.log(observations.known.upper)
    shares = np.array([weights @ (log_times <= knot) + 0.5 for knot in knots]) / (weights.sum() + 1)
    return [_student(3, centre + scale.centre, _WIDTH) for centre in LINKS["cloglog"].forward(shares)]


def smooth_prior(scale: Scale) -> Prior:
    return _student(3, 0, scale.variation)


def time_prior(scale: Scale) -> Prior:
    """Is narrower than a group's, since a level that lingers is hard to tell from the intercept."""
    return _student(3, 0, scale.unit)


def coefficient_priors(scale: Scale, steps: Floats, moments: Moments, carriers: slice | None) -> list[Prior]:
    """`carriers` is None with an intercept. Otherwise it holds the columns that take its place, if any do."""
    centres, widths = np.zeros(len(steps)), _WIDTH * scale.unit / steps
    if carriers is not None and carriers.stop:
        # Each is the value with the other columns at zero, which may be far from the data.
        reach = moments.distances * widths
        reach[carriers] = 0
        base = _WIDTH * scale.unit
        centres[carriers], widths[carriers] = scale.centre, base * _doublings(math.hypot(1, *(reach / base)))
    elif carriers is not None:
        widths *= _doublings(math.hypot(1, scale.centre / scale.unit / _WIDTH))
    return [_student(5, centre, width) for centre, width in zip(centres, widths, strict=True)]


def coefficient_unit(default: Prior) -> float:
    """Returns the coefficient with which an ordinary change in its column moves the predictor by a unit."""
    return default.arguments[-1] / _WIDTH


def sd_priors(
    scale: Scale, steps: Floats, moments: Moments, intercept: bool, carriers: slice | None
) -> list[Prior]:
    # Intercepts are taken where the slopes' columns are zero: the further from the data, the wider they fan.
    distances = moments.distances / steps
    widths = scale.variation / steps
    if carriers is not None:
        distances[carriers] = 0
    at_zero = scale.variation * float(_doublings(math.hypot(1, *distances)))
    if carriers is not None:
        widths[carriers] = at_zero
    return [_student(3, 0, width) for width in ([at_zero, *widths] if intercept else widths)]


def variable_steps(values: Floats | Ints, weights: Floats) -> Floats:
    """Returns a large but ordinary change in each column: between its two values, or else 2 SDs."""
    steps = []
    for x in values[weights > 0].T:
        low, high, w = x.min(), x.max(), weights[weights > 0]
        if ((x == low) | (x == high)).all():
            steps.append(high - low or abs(high) or 1.0)
        else:
            # The SD as the mean absolute deviation gives it for a normal, which a few outliers inflate less.
            steps.append(2 * math.sqrt(math.pi / 2) * mean(np.abs(x - mean(x, w)), w))
    return np.array(steps)


def column_steps(
    terms: Sequence[Term], variables: Mapping[str, Variable], steps: Mapping[str, Floats], moments: Moments
) -> Floats:
    """The change in each column that its coefficient's prior is stated for.

    It is less where the other columns leave this one little room to move, as with x beside x², or a factor
    beside its interaction with the calendar year: such coefficients are large and cancel one another.
    """
    result, first = np.ones(len(moments.means)), 0
    for term in terms:
        span = slice(first, first + len(term.coefficients))
        parts = [
            np.ones(len(levels.labels) - (not full)) if (levels := variables[key].levels) else steps[key]
            for key, full in zip(term.variables, term.full, strict=True)
        ]
        plain = reduce(lambda inner, outer: np.outer(outer, inner).ravel(), parts)
        # A rare level moves little because it is rare, which says nothing of the size of its effect.
        shares = moments.shares[span]
        rest = 1 - shares.sum()
        if rest > 1e-12 and all(_is_category(variables[key], moments, span) for key in term.variables):
            shares = np.minimum(shares, rest)
        room = 2 * moments.residual_sds[span] / np.sqrt(np.where(shares > 0, shares, 1))
        result[span] = plain / _doublings(plain / np.where(room > 0, room, plain))
        first = span.stop
    return np.clip(result, SMALLEST, LARGEST)


def _is_category(variable: Variable, moments: Moments, span: slice) -> bool:
    is_flag = np.allclose(
        moments.sds[span] ** 2 * moments.shares[span],
        moments.means[span] ** 2 * (1 - moments.shares[span]),
        atol=0,
    )
    return variable.levels is not None or bool(is_flag)


def _doublings(ratio: Floats | float) -> Floats:
    """Rounds to a power of two, at least 1, so that most terms share a prior. Cuts avoid round ratios."""
    return 2 ** np.floor(np.log2(np.clip(ratio, 1, LARGEST)) + 0.3)


def _student(freedom: float, centre: float, scale: float) -> Prior:
    """Makes a Student t prior whose scale has three digits, with its centre rounded to the same place."""
    scale = float(f"{min(max(scale, SMALLEST), LARGEST):.3g}")
    centre = round(float(centre), 2 - math.floor(math.log10(scale)))
    return Prior(distribution="student_t", arguments=(freedom, centre + 0.0, scale))

"""Which varying slopes are worth fitting, and which are needed, told from varying intercepts alone.

Each gets a score test of its variance and of its covariance with the intercepts (Lin 1997). That listens to
the largest groups alone, so each also gets a likelihood ratio in the normal approximation to the model.
Slopes that differ too little to help in predicting a row can still make the mean slope far less sure, so the
same approximation tells how much too narrow its interval would be without them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar

from riskfit.analyses.regression.checks.scores import row_scores
from riskfit.analyses.regression.fitted import FittedModel, fitted_to
from riskfit.analyses.regression.sample import Sample, sample_of, thinned
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.analyses.study.plan import Plan, left_out
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Stored
from riskfit.wording import listed

_DRAWS = 50
_FEWEST_ROWS, _FEW_LEVELS = 1000, 100
_MOST_EXPANDED = 100_000
# For a slope to lead clearly mostly takes a statistic of 12 or more. In simulations, one in fifty did so from
# 4 to 6. Chance passes this about one time in thirty.
_WORTH_FITTING = 6
# A slope that is worth fitting is needed past this. The widening alone would hold the mean slope a little
# more often, but would give one plain table in six a slope that it does not have.
_MOST_WIDENING = 1.15
# The slopes' variances that are tried, as powers of 2 times the sampling variance of the largest group's.
_POWERS = range(-6, 26)


@dataclass(frozen=True)
class SlopeTest:
    statistic: float  # about twice the log-likelihood that the slopes would gain
    widening: float  # the mean slope's true standard error, over what a model without them takes it to be

    @property
    def is_likely(self) -> bool:
        """A statistic of NaN rules nothing out."""
        return not self.statistic < _WORTH_FITTING

    @property
    def is_needed(self) -> bool:
        return self.is_likely and self.widening > _MOST_WIDENING


def _independent_slopes(scores: Floats, information: Floats) -> tuple[float, float]:
    """Returns their likeliest variance and twice its gain, from each level's score and information."""

    def loss(power: float) -> float:
        variance = 2.0**power / information.max()
        left = 1 / (1 + variance * information)
        # Their mean is integrated out.
        of_mean = left @ information
        gain = variance * left @ scores**2 + np.log(left).sum() + (left @ scores) ** 2 / of_mean
        return float(np.log(of_mean / information.sum()) - gain)

    # With levels of very different sizes there can be two peaks.
    nearest = min(_POWERS, key=loss)
    best = minimize_scalar(loss, bounds=(nearest - 1, nearest + 1), options={"xatol": 0.01})
    return float(2.0**best.x / information.max() if best.fun < 0 else 0), float(-best.fun)


def slope_test(
    level: Ints, x: Floats, scores: Floats, information: Floats, variance: float, error: float = 0
) -> SlopeTest:
    """Tests for slopes in `x`, whose fitted slope for one SD has the standard `error`, where that is known.

    `scores` are the rows' with the intercepts put back in, and `variance` is the intercepts'.
    """
    x = (x - np.average(x, weights=information)) / x.std()
    a, b, c, s, u = (
        np.bincount(level, each).astype(float)
        for each in (information, information * x, information * x**2, scores, scores * x)
    )
    # A level's two scores and their covariances, once its intercept has taken its share.
    left = 1 / (1 + variance * a)
    s, u = s * left, u - b * variance * left * s
    ss, su, uu = a * left, b * left, c - b**2 * variance * left
    # So have the overall intercept and slope.
    shared = np.linalg.lstsq([[ss.sum(), su.sum()], [su.sum(), uu.sum()]], [s.sum(), u.sum()])[0]
    s, u = s - shared @ [ss, su], u - shared @ [su, uu]
    score = np.array([(s * s - ss).sum() / 2, (s * u - su).sum(), (u * u - uu).sum() / 2])
    fisher = np.array(
        [
            [ss @ ss / 2, ss @ su, su @ su / 2],
            [ss @ su, ss @ uu + su @ su, su @ uu],
            [su @ su / 2, su @ uu, uu @ uu / 2],
        ]
    )

    def step(count: int) -> Floats:
        return np.asarray(np.linalg.lstsq(fisher[:count, :count], score[:count])[0], dtype=float)

    # A variance cannot fall below zero.
    count = 3 if step(3)[2] > 0 else 2
    of_slopes, gain = _independent_slopes(u, uu)
    # One slope for all is the levels' own, averaged by their information. It varies with them by this much.
    added = of_slopes * (uu @ uu) / uu.sum() ** 2
    return SlopeTest(
        max(float(score[:count] @ step(count) - score[:1] @ step(1)), gain),
        float(np.sqrt(1 + added / max(error**2, 1 / uu.sum()))),
    )


def _as_numbers(values: pl.Series) -> Floats:
    numbers = values.rank("dense") if values.dtype == pl.String else values.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def can_be_screened(groups: pl.Series) -> bool:
    """With few rows in few groups, a fitted spread can hide the slopes from the test. Such fits are quick."""
    return len(groups) >= _FEWEST_ROWS or groups.n_unique() > _FEW_LEVELS


def _fitted_error(fitted: FittedModel, sample: Sample, column: str) -> float:
    """The posterior SD of the column's slope for one SD, or zero where no one coefficient is that slope.

    It counts doubts that the groups' slopes add little to, such as those from shocks that all groups share.
    """
    design = fitted.design
    names = [
        f"b_{name}"
        for term in design.recipes[0].terms
        if column in term.columns and not any(design.variables[key].means for key in term.variables)
        for name in term.coefficients
    ]
    known = [each.name for each in design.layout.predictors[0].coefficients]
    if len(names) != 1 or names[0] not in known:
        return 0
    values = sample.matrices.predictors[0].population[:, [known.index(names[0])]].toarray()
    return float(fitted.read(names).std() * values.std())


def slope_tests(plain: Stored, table: pl.DataFrame, plan: Plan) -> dict[str, SlopeTest]:
    """Tests each column that the plan gives a slope. `plain` has varying intercepts alone."""
    if not (columns := [column for each in plan.structures for column in each.slopes]):
        return {}
    fitted, weighing = fitted_to(plain, table), weighing_of(plain)
    observations = weighing.for_checks(fitted.observations) if weighing else fitted.observations
    sample, layout = sample_of(observations, max(table.height, _MOST_EXPANDED), 0), fitted.design.layout
    at = [each.columns == (plan.spec.group,) for each in fitted.design.recipes[0].groupings].index(True)
    term, level = layout.predictors[0].groups[at], sample.matrices.predictors[0].groups[at].level
    few = thinned(fitted.read, _DRAWS)
    found = row_scores(layout, sample, few, _DRAWS, 0)
    information, variance = found.information["mu", "mu"], np.mean(fitted.read([term.sds[0].name]) ** 2)
    # The statistic estimates the intercepts afresh, so the luck of the few draws cancels.
    scores = found.observed["mu"] + information * few(term.effects[0]).mean(axis=1)[level]

    @np.errstate(all="ignore")
    def test(column: str) -> SlopeTest:
        x = _as_numbers(fitted.table.get_column(column).alias(""))[sample.rows]
        if not x.std() > 0:
            return SlopeTest(0, 1)
        error = _fitted_error(fitted, sample, column)
        return slope_test(level, x, scores, information, float(variance), error)

    return {column: test(column) for column in columns}


def with_slopes(plan: Plan, columns: Sequence[str]) -> Plan:
    """Drops the other slopes, and says so."""
    idle = [each for each in plan.structures if each.slopes and each.slopes[0] not in columns]
    if not idle:
        return plan
    names = listed(each.slopes[0] for each in idle)
    detail = (
        f"Varying slopes for {names} were not fitted, since a test found no clear sign that they differ "
        "by group."
    )
    advice = "Nothing need be done, unless you want each group's own effect. Then fit them in a regression."
    return replace(
        plan,
        structures=[each for each in plan.structures if each not in idle],
        findings=[*plan.findings, left_out(detail, advice)],
    )

"""Which varying slopes are worth fitting, told from the model that has varying intercepts alone.

Each gets a score test of its variance and of its covariance with the intercepts (Lin 1997). That listens to
the largest groups alone, so each also gets a likelihood ratio in the normal approximation to the model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.scores import row_scores
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.analyses.regression.sample import sample_of, thinned
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.analyses.study.plan import Plan, Structure, left_out
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Stored
from riskfit.wording import listed

_DRAWS = 50
_FEWEST_ROWS, _FEW_LEVELS = 1000, 100
_MOST_EXPANDED = 100_000
# A slope is chosen only if it clearly leads, which mostly takes a statistic of 12 or more. In simulations,
# one in fifty did so from 4 to 6. Chance passes this about one time in thirty.
_WORTH_FITTING = 6
# The slopes' variances that are tried, in units of the sampling variance of the largest group's slope.
_VARIANCES = 2.0 ** np.arange(-6, 26)[:, None]


def _likelihood_ratio(scores: Floats, information: Floats) -> float:
    """Returns twice the most that independent slopes gain, from each level's score and information."""
    variances = _VARIANCES / information.max()
    left = 1 / (1 + variances * information)
    # Their mean is integrated out.
    of_mean = left @ information
    gains = (variances * left) @ scores**2 + np.log(left).sum(axis=1) + (left @ scores) ** 2 / of_mean
    return float(np.max(gains - np.log(of_mean / information.sum())))


def slope_statistic(level: Ints, x: Floats, scores: Floats, information: Floats, variance: float) -> float:
    """Returns about twice the log-likelihood that slopes in `x` would gain.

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
    return max(float(score[:count] @ step(count) - score[:1] @ step(1)), _likelihood_ratio(u, uu))


def _as_numbers(values: pl.Series) -> Floats:
    numbers = values.rank("dense") if values.dtype == pl.String else values.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def can_be_screened(groups: pl.Series) -> bool:
    """With few rows in few groups, a fitted spread can hide the slopes from the test. Such fits are quick."""
    return len(groups) >= _FEWEST_ROWS or groups.n_unique() > _FEW_LEVELS


def likely_slopes(plain: Stored, table: pl.DataFrame, structures: Sequence[Structure]) -> list[Structure]:
    """Keeps the structures whose slope seems to vary. `plain` has varying intercepts alone."""
    fitted, weighing = fitted_to(plain, table), weighing_of(plain)
    observations = weighing.for_checks(fitted.observations) if weighing else fitted.observations
    sample, layout = sample_of(observations, max(table.height, _MOST_EXPANDED), 0), fitted.design.layout
    term, level = layout.predictors[0].groups[0], sample.matrices.predictors[0].groups[0].level
    few = thinned(fitted.read, _DRAWS)
    found = row_scores(layout, sample, few, _DRAWS, 0)
    information, variance = found.information["mu", "mu"], np.mean(fitted.read([term.sds[0].name]) ** 2)
    # The statistic estimates the intercepts afresh, so the luck of the few draws cancels.
    scores = found.observed["mu"] + information * few(term.effects[0]).mean(axis=1)[level]

    @np.errstate(all="ignore")
    def statistic(column: str) -> float:
        x = _as_numbers(fitted.table.get_column(column).alias(""))[sample.rows]
        return slope_statistic(level, x, scores, information, float(variance)) if x.std() > 0 else 0

    # A statistic of NaN rules nothing out.
    return [each for each in structures if not statistic(each.slopes[0]) < _WORTH_FITTING]


def with_slopes(plan: Plan, likely: Sequence[Structure]) -> Plan:
    """Drops the other slopes, and says so."""
    idle = [each for each in plan.structures if each.slopes and each not in likely]
    if not idle:
        return plan
    names = listed(each.slopes[0] for each in idle)
    detail = (
        f"Varying slopes for {names} were not fitted, since a test found no clear sign that they differ "
        "by group."
    )
    advice = (
        "Nothing need be done for the groups in the table. To speak of other groups too, fit the slopes in "
        "a regression, since even small differences between groups make that answer less sure."
    )
    return replace(
        plan,
        structures=[each for each in plan.structures if each not in idle],
        findings=[*plan.findings, left_out(detail, advice)],
    )

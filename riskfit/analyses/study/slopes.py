"""Which varying slopes are worth fitting, told from the model that has varying intercepts alone.

Each gets a score test of its variance and of its covariance with the intercepts (Lin 1997).
"""

from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.scores import row_scores
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.analyses.regression.sample import sample_of, thinned
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.analyses.study.plan import Plan, left_out
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Stored
from riskfit.posterior.stored import stored_draws
from riskfit.wording import listed

_DRAWS = 100
_MOST_EXPANDED = 100_000
# A slope is chosen only if it leads by 4, a statistic of about 8. Chance passes this one time in ten.
_WORTH_FITTING = 4


def slope_statistic(level: Ints, x: Floats, scores: Floats, information: Floats, variance: float) -> float:
    """Returns about twice the log-likelihood that slopes in `x` would gain. `variance` is the intercepts'."""
    x = (x - np.average(x, weights=information)) / x.std()
    a, b, c, s, u = (
        np.bincount(level, each)
        for each in (information, information * x, information * x**2, scores, scores * x)
    )
    # The covariances of a level's two scores, once its intercept has taken its share.
    left = 1 / (1 + variance * a)
    ss, su, uu = a * left, b * left, c - b**2 * variance * left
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
    return float(score[:count] @ step(count) - score[:1] @ step(1))


def _as_numbers(values: pl.Series) -> Floats:
    numbers = values.rank("dense") if values.dtype == pl.String else values.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def with_likely_slopes(plan: Plan, plain: Stored, table: pl.DataFrame) -> Plan:
    """Drops the slopes that the data give no sign of. `plain` is the fit with varying intercepts."""
    fitted, read = fitted_to(plain, table), stored_draws(plain)
    weighing, table = weighing_of(plain), fitted.table
    sample, layout = (
        sample_of(
            weighing.for_checks(fitted.observations) if weighing else fitted.observations,
            max(table.height, _MOST_EXPANDED),
            0,
        ),
        fitted.design.layout,
    )
    found = row_scores(layout, sample, thinned(read, _DRAWS), _DRAWS, 0)
    level = sample.matrices.predictors[0].groups[0].level
    variance = float(np.mean(read([layout.predictors[0].groups[0].sds[0].name]) ** 2))

    def is_idle(column: str) -> bool:
        x = _as_numbers(table.get_column(column).alias(""))[sample.rows]
        with np.errstate(all="ignore"):
            if not x.std() > 0:
                return True
            statistic = slope_statistic(
                level, x, found.observed["mu"], found.information["mu", "mu"], variance
            )
        return statistic < _WORTH_FITTING

    idle = [each for each in plan.structures if each.slopes and is_idle(each.slopes[0])]
    if not idle:
        return plan
    names = listed(each.slopes[0] for each in idle)
    detail = (
        f"Varying slopes for {names} were not fitted, since a test found no sign that they differ by group."
    )
    return replace(
        plan,
        structures=[each for each in plan.structures if each not in idle],
        findings=[*plan.findings, left_out(detail, "Nothing need be done.")],
    )

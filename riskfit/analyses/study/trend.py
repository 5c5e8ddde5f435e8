"""The underlying change in a study's outcome over one year, with the periods' own shocks left out."""

from datetime import date

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.regression.effects.effects import EffectOptions, effects_work, plan_effects
from riskfit.analyses.regression.fitted import affordable, few_rows, fitted_to
from riskfit.analyses.regression.outcome import usual_risk_by
from riskfit.analyses.regression.sums import sums
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.posterior.estimates import Estimate, estimates
from riskfit.records import Record
from riskfit.tables.periods import are_years
from riskfit.tables.timeline import DAYS_A_YEAR, as_times
from riskfit.wording import counted


class StudyTrend(Record):
    """The average change over one year, or over one unit where the times are plain numbers."""

    over: str = Field("1 year", description="That stretch, or the whole span where the times cover less.")
    ratio: Estimate | None = Field(description="Null where the outcome can be zero or below on average.")
    difference: Estimate = Field(description="In the outcome's own units, as for an effect.")


def _ends(values: pl.Series) -> tuple[object, object, float, str]:
    """Returns the first time and the last, at the same season where there is one.

    With them come the number of stretches between the two, and a stretch in words. It is never longer than
    the span, since a few days' change would compound to an absurd one over a year.
    """
    name, values = values.name, values.alias("").drop_nulls().unique()
    pairs = sorted(zip(as_times(name, values), values, strict=True))
    (start, first), (end, last) = pairs[0], pairs[-1]
    if not isinstance(start, date):
        span, noun = end - start, "year" if are_years(start, end) else "unit"
        return first, last, max(span, 1), f"1 {noun}" if span >= 1 else f"{span:.3g} {noun}s"
    end, last = next(
        (pair for pair in pairs[:0:-1] if pair[0].month == start.month and pair[0].year > start.year),
        pairs[-1],
    )
    first, last = (each.isoformat() if isinstance(each, date) else each for each in (first, last))
    days = (end - start).days
    return first, last, max(days / DAYS_A_YEAR, 1), "1 year" if days >= 365 else counted(days, "day")


@np.errstate(all="ignore")
def study_trend(job: Parent, time: str) -> StudyTrend | None:
    """Spreads the change over the whole span evenly over its years. None where the data cannot give one."""
    table = job.table()
    fitted = fitted_to(job.results, table, few_rows(table.height, job.sampler.seed).answer)
    start, end, years, over = _ends(fitted.table.get_column(time)[fitted.observations.rows])
    asked = {"variable": time, "from": start, "to": end, "risk_by": usual_risk_by(fitted.design)}
    try:
        plan = plan_effects(fitted, EffectOptions.model_validate(asked))
    except InputError:
        return None
    fitted, outcome = affordable(fitted, effects_work(plan)).answer, plan.scenario.outcome
    totals = sums(fitted, outcome, plan.ends)
    before, after = (
        total.sum(axis=0) / each.sizes.sum() for total, each in zip(totals, plan.ends, strict=True)
    )
    ratio, difference = estimates(np.stack([(after / before) ** (1 / years), (after - before) / years]))
    has_ratio = outcome.measure(fitted.observations.response, np.stack([before, after])) != "real"
    return StudyTrend(over=over, ratio=ratio if has_ratio else None, difference=difference)

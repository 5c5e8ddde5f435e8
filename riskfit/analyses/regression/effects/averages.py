"""The data's own average outcome beside the model's, overall and by each predictor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field
from scipy import special

from riskfit.analyses.predictions import Cell
from riskfit.analyses.rates.survey import Kind, surveyed_ratios
from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.effects.predictors import Bands, bands, predictors
from riskfit.analyses.regression.fitted import (
    Abridged,
    FittedModel,
    affordable,
    cached,
    fitted_to,
    with_fewest_draws,
)
from riskfit.analyses.regression.outcome import Outcome, OutcomeLabel, outcome_of
from riskfit.analyses.regression.sums import expected_sums, plan_fitted_sum, work_of
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Parent
from riskfit.model.censoring.follow_up import shares_by
from riskfit.model.design import stored_design
from riskfit.model.encoding import observe
from riskfit.model.families.special import beta_quantile
from riskfit.model.matrices import Matrices, Observations, informative
from riskfit.model.rows import Rows
from riskfit.posterior.estimates import Estimate, estimates
from riskfit.records import Record

_MOST_RANGES = 5
_TAIL = 0.025


class Observed(Record):
    """The data's own figure, with a 95% interval that takes the rows to be independent, but in a survey."""

    value: float = Field(description="The average in the data.")
    lower: float | None = Field(description="Null for a single measurement, which shows no spread.")
    upper: float | None = Field(description="The upper limit. Null where `lower` is.")


class BandAverage(Record):
    """The average outcome of some of the fitted rows, unadjusted for anything else."""

    column: str | None = Field(description="Null for the average of all the rows.")
    band: Cell = Field(description='A level of the column, or a range such as "18 to 35". Null if missing.')
    outcome: OutcomeLabel = Field(description="The outcome that is described.")
    observations: int = Field(description="Rows, each counted as often as its frequency weight says.")
    observed: Observed = Field(description="The data's own average.")
    modelled: Estimate = Field(description="The model's average for the same rows.")

    @property
    def is_reproduced(self) -> bool:
        """Tells whether the model's median lies within the interval of the data's own figure."""
        lower, median, upper = self.observed.lower, self.modelled.median, self.observed.upper
        return median is not None and (lower is None or upper is None or lower <= median <= upper)


def averages(job: Parent, columns: Sequence[str] = ()) -> list[BandAverage]:
    """Gives the overall average, and then those by each predictor and by each of `columns`."""
    names = [each.name for each in predictors(stored_design(job.results))]
    names = list(dict.fromkeys([*names, *columns]))
    return cached(
        job, f"averages by {names}", lambda: _averages(fitted_to(job.results, job.table()), names)
    ).answer


def rough_average(job: Parent) -> BandAverage:
    """Gives the overall average, with the model's from only enough draws to tell whether it is far off."""
    fitted = fitted_to(job.results, job.table())
    is_quoted = fitted.design.spec.prior_only
    return cached(job, "average", lambda: _averages(fitted, (), not is_quoted)).answer[0]


@np.errstate(all="ignore")
def _averages(
    fitted: FittedModel, columns: Sequence[str], is_rough: bool = False
) -> Abridged[list[BandAverage]]:
    # Censored data have no average of their own, but they do have a share up to some value.
    outcome, seen = (
        outcome_of(fitted.design, None, risk_by=fitted.design.response.horizon),
        fitted.observations,
    )
    weights, label, restored = seen.weights * informative(seen), outcome.label, None
    own_outcome = outcome
    if label.statistic == "median":
        # The data's mean cannot be set beside a model that has none, so their logarithms are compared.
        label, restored = label.model_copy(update={"statistic": "geometric_mean"}), outcome.observed
        outcome, seen = _on_log_scale(outcome, seen)

    def encode(rows: Rows) -> Matrices:
        other = observe(fitted.design, rows.table)
        return (_on_log_scale(own_outcome, other)[1] if restored else other).matrices

    known = fitted.known(Rows(fitted.table, np.arange(fitted.table.height))).table
    splits = {None: Bands([None], np.zeros_like(seen.rows))} | {
        name: bands(fitted.design, known.get_column(name)[seen.rows], weights, _MOST_RANGES)
        for name in columns
    }
    places = [(column, name) for column, split in splits.items() for name in split.names]
    starts = np.cumsum([0, *(len(split.names) for split in splits.values())])
    member = np.stack([split.member for split in splits.values()]) + starts[:-1, None]
    plan = plan_fitted_sum(
        Averaged(fitted, outcome, seen.rows, weights, member, len(places), encode), seen.matrices
    ).as_averages()
    fewer = with_fewest_draws(fitted) if is_rough else affordable(fitted, work_of(fitted, outcome, plan, 1))
    modelled = expected_sums(fewer.answer, outcome, plan)
    counts, own = np.split(
        np.hstack([_own(fitted, outcome, seen, weights, each.member) for each in splits.values()]), [1]
    )
    if restored:
        modelled, (value, *limits) = restored(modelled), restored(own)
        own = np.stack([value, *np.sort(limits, axis=0)])
    figures = np.where(np.isfinite(own), own, np.array(None)).T
    found = [
        BandAverage(
            column=column,
            band=band,
            outcome=label,
            observations=count,
            observed=Observed(value=value, lower=lower, upper=upper),
            modelled=estimate,
        )
        for (column, band), count, (value, lower, upper), estimate in zip(
            places, counts[0], figures, estimates(modelled), strict=True
        )
        if count and value is not None
    ]
    return Abridged(found, fewer.notes)


def _on_log_scale(outcome: Outcome, seen: Observations) -> tuple[Outcome, Observations]:
    """Returns the response as it was fitted, less the logarithm of any exposure."""
    if outcome.label.per == "exposure":
        mean, *extras = seen.matrices.predictors
        matrices = replace(seen.matrices, predictors=(replace(mean, offset=0 * mean.offset), *extras))
        seen = replace(seen, matrices=matrices, response=seen.response - mean.offset)
    return Outcome(outcome.family, outcome.label.model_copy(update={"per": "row"}), None, ()), seen


def _own(fitted: FittedModel, outcome: Outcome, seen: Observations, weights: Floats, member: Ints) -> Floats:
    """Returns each band's number of observations, its average and that average's limits, as 4 × bands.

    The variance is the ratio estimator's, from the scatter of the rows, so it allows for overdispersion.
    """
    if outcome.label.risk_by is not None:
        shares = shares_by(seen.known, weights, member, outcome.label.risk_by)
        if fitted.survey:
            shares[1:] = np.nan  # these limits take the weights for counts
        return np.vstack([np.bincount(member, weights).round(), shares])
    y, sizes = outcome.observed(seen.response), outcome.sizes(seen.matrices)
    if survey := fitted.survey:
        kind: Kind = "risk" if outcome.label.is_risk else "rate" if outcome.family.is_discrete else "real"
        found = surveyed_ratios(survey.clusters, seen.rows, weights, y, sizes, member, kind, 1 - 2 * _TAIL)
        return np.stack([np.bincount(member, weights).round(), found.ratio, found.lower, found.upper])
    count, total, size = (np.bincount(member, weights * each) for each in (1, y, sizes))
    average = total / size
    variance = np.bincount(member, weights * (y - average[member] * sizes) ** 2) * count / (count - 1)
    critical = special.stdtrit(count - 1, 1 - _TAIL)
    if outcome.family.support == "real" and not outcome.logarithm:
        margin = critical * np.sqrt(variance) / size
        return np.stack([count, average, average - margin, average + margin])

    # Korn and Graubard (1998): exact limits, for as many independent events as would vary this much.
    is_risk = outcome.label.is_risk
    dispersion = variance / (total * (1 - average) if is_risk else total)
    dispersion *= (critical / special.ndtri(1 - _TAIL)) ** 2
    if is_risk and outcome.label.per == "row":
        dispersion[:] = 1  # single yes-or-no rows cannot be overdispersed
    elif outcome.family.is_discrete:
        dispersion = np.fmax(dispersion, 1)
    events, units = total / dispersion, size / dispersion
    if is_risk:
        lower = np.where(events > 0, beta_quantile(events, units - events + 1, _TAIL), 0)
        upper = np.where(events < units, beta_quantile(events + 1, units - events, 1 - _TAIL), 1)
    else:
        lower = np.where(total > 0, special.gammaincinv(events, _TAIL), 0) / units
        upper = special.gammaincinv(events + 1, 1 - _TAIL) / units
    return np.stack([count, average, lower, upper])

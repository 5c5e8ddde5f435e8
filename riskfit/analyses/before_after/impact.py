"""The measure's impact: what the treated sites would have had without it, stored as draws and summarised."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator
from pydantic import Field

from riskfit.analyses.before_after.experiment import Experiment
from riskfit.analyses.before_after.head_start import HeadStart
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.row_groups import group_sums
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.findings import Finding
from riskfit.jobs import Result, Stored
from riskfit.model.families.continuous import draw_gamma
from riskfit.model.families.counts import draw_poisson
from riskfit.model.families.family import Predicted
from riskfit.model.matrices import informative, select_rows
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record

# Half an event, as in Jeffreys's prior, so that a site with no events still has an interval.
_PRIOR_EVENTS = 0.5
_TINY = 1e-300
_ALLOWING = "Allowing for the general trend and for regression to the mean, the risk at the treated sites"


@dataclass(frozen=True)
class Counterfactual:
    """The outcome without the measure. Each array starts with the total, followed by each treated site."""

    first_rows: Ints  # in the table, of each site alone
    periods: Ints
    observed: Floats
    without: Floats  # places × draws of a count
    cmf: Floats  # places × draws


def risks_and_counts(random: Generator, predicted: Predicted, has_trials: bool) -> Floats:
    """Returns 2 × rows × draws: each row's mean with its overdispersion, and a count drawn from it."""
    if not has_trials:
        risk = draw_gamma(random, predicted) if "shape" in predicted.extras else predicted.mu
        return np.stack([risk, draw_poisson(random, risk)])
    chance = predicted.mu
    if "phi" in predicted.extras:
        phi = np.exp(predicted.extras["phi"])
        chance = random.beta(np.maximum(phi * chance, _TINY), np.maximum(phi * (1 - chance), _TINY))
    return np.stack([predicted.trials * chance, random.binomial(predicted.trials.astype(np.int64), chance)])


def observed_risks(random: Generator, observed: Floats, trials: Floats | None, draws: int) -> Floats:
    """An observed count is as noisy as any other, so the risk behind it is drawn too, as places × draws."""
    events, shape = observed[:, None] + _PRIOR_EVENTS, (len(observed), draws)
    if trials is None:
        return random.gamma(events, size=shape)
    return trials[:, None] * random.beta(events, (trials - observed)[:, None] + _PRIOR_EVENTS, shape)


@np.errstate(all="ignore")
def counterfactual(
    experiment: Experiment, read: DrawReader, draws: int, seed: int, lead: HeadStart | None
) -> Counterfactual:
    treated, random = experiment.treated, np.random.default_rng(seed)
    rows = np.flatnonzero(informative(treated))
    rows = rows[np.argsort(experiment.panel.site[treated.rows[rows]], kind="stable")]
    _, first, site = np.unique(
        experiment.panel.site[treated.rows[rows]], return_index=True, return_inverse=True
    )
    matrices = select_rows(treated.matrices, rows)
    fitted = distributions(experiment.built.design.layout, matrices, read, draws, new_group_seed=seed)
    has_trials = fitted.family.support == "successes"

    scores = np.random.default_rng([seed, 1]).standard_normal(draws)

    def drawn(part: slice) -> Floats:
        predicted = fitted.at(part)
        if lead:
            doubt = lead.doubt(experiment.panel.period[treated.rows[rows[part]]])
            predicted = replace(predicted, eta=predicted.eta + doubt[:, None] * scores)
        return risks_and_counts(random, predicted, has_trials)

    pieces = map_pieces(drawn, fitted.chunks())
    risk, without = map(_with_total, np.concatenate(list(group_sums(pieces, site)), axis=1))
    periods, observed, trials = (
        _with_total(np.bincount(site, values).astype(float))
        for values in (np.ones(len(rows)), treated.response[rows], matrices.trials)
    )
    actual = observed_risks(random, observed, trials if has_trials else None, draws)
    return Counterfactual(
        treated.rows[rows[first]], periods.astype(np.int64), observed, without, actual / risk
    )


def _with_total(by_site: Floats) -> Floats:
    return np.concatenate([by_site.sum(axis=0, keepdims=True), by_site])


class Effect(Record):
    periods: int = Field(description="The treated site-periods that it covers.")
    observed: int = Field(description="The events in those.")
    expected_without: Estimate = Field(description="The events that they would have had without the measure.")
    cmf: Estimate = Field(description="The risk with the measure over that without. 0.8 is a fifth less.")
    prevented: Estimate = Field(description="`expected_without` minus `observed`.")
    p_reduction: float = Field(description="The probability that `cmf` is below 1.")


class SiteEffect(Effect):
    site: bool | int | float | str = Field(description="Its value in the `site` column.")


class Impact(Effect):
    verdict: str = Field(description="The answer in plain words.")
    reference_sites: int = Field(description="How many untreated sites showed what would have happened.")
    sites: list[SiteEffect] = Field(description="The effect at each treated site.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def impact_result(experiment: Experiment, found: Counterfactual) -> Result:
    panel = experiment.panel
    sites = panel.table.get_column(experiment.spec.site).gather(found.first_rows)
    fitted = experiment.built.observations.rows
    document = {
        "sites": (sites.cast(pl.String) if sites.dtype == pl.Date else sites).to_list(),
        "periods": found.periods.tolist(),
        "observed": found.observed.tolist(),
        "reference_sites": np.unique(panel.site[fitted[panel.is_reference[fitted]]]).size,
    }
    frame = pl.DataFrame({"without": found.without.ravel(), "cmf": found.cmf.ravel()})
    return Result({"impact": document}, {"impact": frame})


def stored_effects(stored: Stored, interval: Interval) -> list[dict[str, Any]]:
    """Returns the fields of an `Effect` for the total, and then for each place."""
    document = stored.document("impact")
    observed = np.array(document["observed"])
    without, cmf = (values.to_numpy().reshape(len(observed), -1) for values in stored.frame("impact"))
    columns: dict[str, Any] = {
        "periods": document["periods"],
        "observed": observed.tolist(),
        "expected_without": estimates(without, interval),
        "cmf": estimates(cmf, interval),
        "prevented": estimates(without - observed[:, None], interval),
        "p_reduction": (cmf < 1).mean(axis=1).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_impact(stored: Stored, interval: Interval = DEFAULT_INTERVAL) -> Impact:
    document, (overall, *by_site) = stored.document("impact"), stored_effects(stored, interval)
    return Impact(
        **overall,
        verdict=impact_verdict(overall["cmf"], interval.level, _ALLOWING),
        reference_sites=document["reference_sites"],
        sites=[
            SiteEffect(site=site, **effect) for site, effect in zip(document["sites"], by_site, strict=True)
        ],
        findings=fit_findings(stored),
    )


def impact_verdict(cmf: Estimate, level: float, subject: str) -> str:
    if cmf.median is None or cmf.lower is None or cmf.upper is None:
        return "The data are too few to tell what the measure did."
    change = f"{cmf.median - 1:+.0%} ({level * 100:g}% interval {cmf.lower - 1:+.0%} to {cmf.upper - 1:+.0%})"
    claim = "fell" if cmf.upper < 1 else "rose" if cmf.lower > 1 else "did not clearly change"
    return f"{subject} {claim}. The change is {change}."

"""The answer of a study: stored as draws, and read with any interval."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.before_after.counterfactual import Counterfactual
from riskfit.analyses.before_after.study import Study
from riskfit.findings import Finding
from riskfit.jobs import Result, Stored
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record


class Effect(Record):
    periods: int = Field(description="The treated site-periods that it covers.")
    observed: int = Field(description="The events in those.")
    expected_without: Estimate = Field(description="The events that they would have had without the measure.")
    cmf: Estimate = Field(description="The risk with the measure over that without. 0.8 is a fifth less.")
    prevented: Estimate = Field(description="`expected_without` minus `observed`.")
    p_reduction: float = Field(description="The probability that `cmf` is below 1.")


class SiteEffect(Effect):
    site: bool | int | float | str


class Impact(Effect):
    verdict: str
    reference_sites: int
    sites: list[SiteEffect]
    findings: list[Finding]


def impact_result(study: Study, found: Counterfactual) -> Result:
    panel = study.panel
    sites = panel.table.get_column(study.spec.site).gather(found.first_rows)
    fitted = study.built.observations.rows
    document = {
        "sites": (sites.cast(pl.String) if sites.dtype == pl.Date else sites).to_list(),
        "periods": found.periods.tolist(),
        "observed": found.observed.tolist(),
        "reference_sites": np.unique(panel.site[fitted[panel.is_reference[fitted]]]).size,
    }
    frame = pl.DataFrame({"without": found.without.ravel(), "cmf": found.cmf.ravel()})
    return Result({"impact": document}, {"impact": frame})


def read_impact(stored: Stored, interval: Interval = DEFAULT_INTERVAL) -> Impact:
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
    overall, *by_site = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return Impact(
        **overall,
        verdict=_verdict(overall["cmf"], interval.level),
        reference_sites=document["reference_sites"],
        sites=[
            SiteEffect(site=site, **effect) for site, effect in zip(document["sites"], by_site, strict=True)
        ],
        findings=fit_findings(stored),
    )


def _verdict(cmf: Estimate, level: float) -> str:
    if cmf.median is None or cmf.lower is None or cmf.upper is None:
        return "The data are too few to tell what the measure did."
    change = f"{cmf.median - 1:+.0%} ({level * 100:g}% interval {cmf.lower - 1:+.0%} to {cmf.upper - 1:+.0%})"
    claim = "fell" if cmf.upper < 1 else "rose" if cmf.lower > 1 else "did not clearly change"
    return (
        f"Allowing for the general trend and for regression to the mean, the risk at the treated sites "
        f"{claim}. The change is {change}."
    )

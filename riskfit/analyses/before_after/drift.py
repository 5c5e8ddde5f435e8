"""Each site's own drift: a random walk that the fit gains, so that a site need not follow the general trend.

Without it, a site's level is learnt from all its earlier periods alike and is taken to last for ever. Real
sites move apart over the years, and with large counts that would pass for the measure's effect.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riskfit.analyses.before_after.panel import Panel
from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Name, quoted_name
from riskfit.findings import Finding
from riskfit.model.formula.formula import Formula
from riskfit.model.formula.terms import Term
from riskfit.model.formula.variables import variable
from riskfit.tables.timeline import timeline_of

# With two periods, a step of the walk is the same thing as overdispersion.
_FEWEST_STEPS = 3
# Each step of each site is a parameter, and finer steps than these change the answer little.
_MOST_STEPS, _MOST_EFFECTS = 20, 20_000
# Small counts cannot show a step's SD. A wide prior would then overstate how far the worst sites fall back.
_STEP_PRIOR = "student_t(3, 0, 0.04)"


@dataclass(frozen=True)
class Drift:
    terms: tuple[str, ...] = ()  # to add to the formula
    priors: dict[str, str] = field(default_factory=dict)
    columns: tuple[pl.Series, ...] = ()  # to add to the table
    findings: tuple[Finding, ...] = ()


def is_drift(term: Term, site: str) -> bool:
    return term[0].form in ("ar1", "rw1") and any(part.expression == Name(site) for part in term[0].group)


def _walk(time: str, site: str, *columns: pl.Series) -> Drift:
    term = f"rw1({quoted_name(time)}, by={quoted_name(site)})"
    return Drift((term,), {f"sd_{variable(parse(term)).label}": _STEP_PRIOR}, columns)


def _left_out(cause: str, advice: str) -> Drift:
    detail = (
        f"{cause}, so each site's risk is taken to follow the general trend. If sites drift apart over the "
        "years, the intervals are too narrow, and an effect may be claimed where there is none."
    )
    return Drift(findings=(Finding(code="no_drift", severity="warning", detail=detail, advice=advice),))


def drift_of(panel: Panel, formula: Formula, used: Ints) -> Drift:
    """Chooses the walk's steps: the periods themselves, or stretches of them if they are many or uneven."""
    spec, periods = panel.spec, np.unique(panel.period[used])
    if len(periods) < _FEWEST_STEPS or any(is_drift(term, spec.site) for term in formula.side.terms):
        return Drift()
    if not spec.drift:
        return _left_out("`drift` is false", "Leave `drift` out.")
    sites = np.unique(panel.site[used]).size
    most = min(_MOST_STEPS, _MOST_EFFECTS // sites)
    if most < _FEWEST_STEPS:
        advice = f"Keep at most {_MOST_EFFECTS // _FEWEST_STEPS:,} sites, or add up neighbouring ones."
        return _left_out(f"{sites:,} sites are too many for each to have its own drift", advice)

    with suppress(InputError):
        if timeline_of(spec.time, panel.table.get_column(spec.time).gather(used)).count <= most:
            return _walk(spec.time, spec.site)
    name = "stretch"
    while name in panel.table.columns:
        name += "_"
    stretches = 1 + np.searchsorted(periods, panel.period) * min(most, len(periods)) // len(periods)
    return _walk(name, spec.site, pl.Series(name, stretches))

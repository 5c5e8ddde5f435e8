"""The untreated site-periods as a regression, and the treated ones that it has to predict.

Choosing sites by their earlier counts does no harm to such a fit, since those counts are in it: each site's
effect is drawn towards the population of sites, which is the correction for regression to the mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.before_after.drift import Drift, drift_of, is_drift
from riskfit.analyses.before_after.panel import BeforeAfterSpec, Panel, check_comparable, read_panel
from riskfit.arrays import Bools, Ints
from riskfit.errors import InputError, pointing
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Name, children, names_in, quoted_name, source
from riskfit.findings import Finding
from riskfit.model.build import Built, build_design
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.families import FAMILIES
from riskfit.model.formula.formula import Formula, parse_formula
from riskfit.model.formula.terms import Term
from riskfit.model.matrices import Observations, informative
from riskfit.model.rows import rows_of
from riskfit.model.selection import rows_to_fit, side_expressions
from riskfit.model.spec import RegressionSpec
from riskfit.wording import counted

_WHOLE_COUNTS = (
    "A before-after study sets the events that happened against those expected, so it needs every count "
    "exactly, with no cens(), se() or limit such as 5+. Fit a regression with the treatment as a predictor."
)


@dataclass(frozen=True)
class Experiment:
    spec: BeforeAfterSpec  # resolved
    panel: Panel
    built: Built
    treated: Observations
    site_term: int | None  # the group term with the sites' intercepts, unless they are tied to slopes
    findings: tuple[Finding, ...]


def build_experiment(table: pl.DataFrame, spec: BeforeAfterSpec) -> Experiment:
    """Raises InputError for anything wrong with the spec, or with the table for this spec."""
    panel = read_panel(table, spec)
    with pointing("formula"):
        formula = parse_formula(spec.formula)
        _check_formula(formula, spec, table)
        # So that a fault is reported at its place in the formula as the caller wrote it.
        used = rows_to_fit(table, formula, {"mu": formula.side}, spec.missing)[0].positions
    check_comparable(panel, used[~panel.treated[used]], used[panel.treated[used]])

    drift = drift_of(panel, formula, used)
    family = spec.family or ("beta_binomial" if formula.trials else "negbinomial")
    regression = RegressionSpec(
        formula=_with_effects(formula, spec, table, drift),
        family=family,
        priors=drift.priors | spec.priors,
        missing=spec.missing,
    )

    def weighted(flags: Bools) -> pl.DataFrame:
        # Weights of zero leave rows out, and yet messages give the others their numbers in the whole table.
        return table.with_columns(pl.Series(spec.treated, flags.astype(np.int64)), *drift.columns)

    built = build_design(weighted(~panel.treated), regression)
    if built.design.response.is_marked:
        raise InputError("bad_term", _WHOLE_COUNTS, "/formula")
    with pointing("formula"):
        treated = observe(built.design, weighted(panel.treated), allow_new_groups=True)
    before, after = (part.rows[informative(part)] for part in (built.observations, treated))
    check_comparable(panel, before, after)
    site_term = _site_term(built.design, spec)
    findings = (
        *built.findings,
        *_predictor_findings(panel, built.design, before, after),
        *_cautions(panel, family, site_term),
        *drift.findings,
    )
    resolved = spec.model_copy(update={"family": family, "priors": built.design.spec.priors})
    return Experiment(resolved, panel, built, treated, site_term, findings)


def _is_factor_of(term: Term, name: str, table: pl.DataFrame) -> bool:
    is_text = table.get_column(name).dtype == pl.String
    return any(part.expression == Name(name) and (is_text or part.form == "factor") for part in term)


def _columns(term: Term) -> set[str]:
    return {name for part in term for name in names_in(part.expression)}


def _check_formula(formula: Formula, spec: BeforeAfterSpec, table: pl.DataFrame) -> None:
    if formula.weights:
        raise InputError("bad_term", "A study takes one row for each site and period, so remove weights().")
    if formula.censoring or formula.errors:
        raise InputError("bad_term", _WHOLE_COUNTS)
    if any(varying.distribution == "student" for varying in formula.side.varying):
        raise InputError("bad_term", "A study learns the shape of the sites' effects itself, so remove gr().")
    nodes = [formula.response, formula.trials, *side_expressions(formula.side)]
    if any(spec.treated in names_in(node) for node in nodes if node):
        detail = f"Leave '{spec.treated}' out of the formula, which describes sites without the treatment."
        raise InputError("bad_term", f"{detail} Its effect is in the job's impact.")
    if any(_is_factor_of(term, spec.site, table) for term in formula.side.terms):
        detail = f"As a factor, '{spec.site}' would take each site's bad run at face value."
        raise InputError("bad_term", f"{detail} Leave it out: site effects are added for you.")


def _with_effects(formula: Formula, spec: BeforeAfterSpec, table: pl.DataFrame, drift: Drift) -> str:
    """Returns the formula with the drift, and with whichever of the site and period effects it lacks."""
    site, time, side = quoted_name(spec.site), quoted_name(spec.time), formula.side
    groups = [_columns(varying.group) for varying in side.varying if varying.intercept]
    terms = [source(children(parse(spec.formula))[1])]
    if not any(spec.site in group and spec.time not in group for group in groups):
        terms.append(f"(1 | {site})")
    trends = [term for term in side.terms if _columns(term) == {spec.time} and not is_drift(term, spec.site)]
    if {spec.time} not in groups and not any(_is_factor_of(term, spec.time, table) for term in trends):
        # A free effect for each period would be collinear with the caller's own trend.
        terms.append(f"(1 | {time})" if trends else f"factor({time})")
    terms += drift.terms
    trials = f"trials({source(formula.trials)}) + " if formula.trials else ""
    return f"{source(formula.response)} | {trials}weights({quoted_name(spec.treated)}) ~ {' + '.join(terms)}"


def _site_term(design: Design, spec: BeforeAfterSpec) -> int | None:
    terms = zip(design.recipes[0].groupings, design.layout.predictors[0].groups, strict=True)
    for position, (grouping, term) in enumerate(terms):
        is_site = spec.site in grouping.columns and spec.time not in grouping.columns
        if is_site and grouping.intercept and not term.correlations:
            return position
    return None


def _predictor_findings(panel: Panel, design: Design, before: Ints, after: Ints) -> Iterator[Finding]:
    """A predictor that singles out the treated sites would learn their bad run, and undo the correction."""
    recipe, reference = design.recipes[0], before[panel.is_reference[before]]
    keys = [key for term in recipe.terms for key in term.variables]
    keys += [key for grouping in recipe.groupings if len(grouping.levels) == 2 for key in grouping.variables]
    for variable in (design.variables[key] for key in dict.fromkeys(keys)):
        if variable.columns in ((panel.spec.site,), (panel.spec.time,)):
            continue
        values = rows_of(panel.table, variable.columns, design.types)
        known, wanted = (
            values.where(np.isin(values.positions, rows)).labels(parse(variable.expression))
            for rows in (reference, after)
        )
        unmatched = ~wanted.is_in(known.implode(), nulls_equal=True).to_numpy()
        if not unmatched.any() or (variable.levels is None and known.n_unique() > 1):
            continue
        detail = (
            f"No reference site has the value of '{variable.label}' that site "
            f"{panel.named(panel.spec.site, after[unmatched])} has when treated, so its effect cannot be "
            "told from the treatment's or from regression to the mean."
        )
        advice = "Leave it out of the formula, or add reference sites that have it."
        if variable.levels is None or unmatched.mean() >= 0.5:
            raise InputError("no_reference_sites", f"{detail} {advice}", "/formula")
        yield Finding(code="unmatched_sites", severity="warning", detail=detail, advice=advice)


def _cautions(panel: Panel, family: str, site_term: int | None) -> Iterator[Finding]:
    reference, treated = (np.unique(panel.site[rows]).size for rows in (panel.is_reference, panel.treated))
    if reference < treated:
        yield Finding(
            code="few_reference_sites",
            severity="warning",
            detail=f"The table has only {counted(reference, 'reference site')} for {treated:,} treated "
            "ones. If those were the worst of a larger network, regression to the mean is only partly "
            "allowed for.",
            advice="Include all the sites from which the treated ones were chosen.",
        )
    if not FAMILIES[family].extras:
        yield Finding(
            code="no_overdispersion",
            severity="warning",
            detail=f"The family {family} allows for no good or bad luck in a period beyond chance. If "
            "there is some, the intervals are too narrow and the benefit is overstated.",
            advice="Leave `family` out.",
        )
    if site_term is None:
        yield Finding(
            code="lognormal_sites",
            severity="warning",
            detail="Site effects that are correlated with slopes are taken to be normal. If the sites' risks "
            "have a shorter upper tail than that implies, the benefit is overstated.",
            advice=f"Write `||` for `|` in the term for '{panel.spec.site}'.",
        )

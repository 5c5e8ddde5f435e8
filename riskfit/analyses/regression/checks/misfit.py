"""The checks that run with every fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from riskfit.analyses.regression.checks.calibration import calibration_findings
from riskfit.analyses.regression.checks.censored import hazard_findings
from riskfit.analyses.regression.checks.clusters import cluster_findings, possible_clusters
from riskfit.analyses.regression.checks.cure import cure_findings
from riskfit.analyses.regression.checks.heterogeneity import heterogeneity_findings
from riskfit.analyses.regression.checks.means import mean_findings, skewed_families
from riskfit.analyses.regression.checks.missing_codes import MissingCodes, missing_codes
from riskfit.analyses.regression.checks.periods import period_findings, table_periods
from riskfit.analyses.regression.checks.predictors import predictors, row_sizes
from riskfit.analyses.regression.checks.remedies import (
    CheckedModel,
    Remedy,
    finding,
    heavy_tailed,
)
from riskfit.analyses.regression.checks.replication import compare
from riskfit.analyses.regression.checks.scores import fitted_columns
from riskfit.analyses.regression.checks.shapes import TAIL, pit_findings, shape_findings
from riskfit.analyses.regression.checks.space import spatial_findings
from riskfit.analyses.regression.checks.statistics import plain_statistics
from riskfit.analyses.regression.checks.structure import structure_findings
from riskfit.analyses.regression.groups.outliers import far_levels
from riskfit.analyses.regression.predictions.quantities import ordered_levels
from riskfit.analyses.regression.sample import Sample, few_of, sample_of
from riskfit.draws import Draws
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.expressions.values import label
from riskfit.findings import Finding
from riskfit.model.families import FAMILIES
from riskfit.model.formula.editing import only_where
from riskfit.model.spec import Label
from riskfit.wording import listed

_MOST_SIMULATED, _MOST_SCORED = 15_000, 50_000  # observations
_MOST_PRODUCTS = 3_000_000
_FEWEST_DRAWS, _MOST_DRAWS, _CELLS = 12, 100, 200_000
_PRIOR_OBSERVATIONS, _PRIOR_DRAWS = 2000, 1000
# Any of these can put the means off, and has a better cure.
FAULTS_OF_THE_MEAN = {
    "nonlinearity",
    "rate_depends_on_size",
    "interaction",
    "non_proportional_odds",
    "uneven_zeros",
}


def _missing_code_findings(model: CheckedModel) -> Iterator[Finding]:
    design = model.design
    # A code that the formula deals with, as a category or by naming it, does no harm.
    numbers = [each.expression for each in design.variables.values() if not each.levels]
    handled = ("ifelse(", "if_else(", "==", "!=", " in ")
    sizes = [*design.recipes[0].offsets, *filter(None, [design.response.trials])]
    texts = [
        text
        for text in (*numbers, *sizes, design.response.expression)
        if not any(mark in text for mark in handled)
    ]
    columns = [name for text in texts for name in names_in(parse(text)) if name in model.table]
    columns = [name for name in columns if name not in design.spec.real_values]
    if not (found := list(missing_codes(model.table, columns, model.observations.rows))):
        return
    changes = {"formula": only_where(design.spec.formula, " and ".join(each.condition for each in found))}
    remedy = Remedy("leaves those rows out", model.changed(**changes, levels=_levels_without(model, found)))
    note = "If the values are real, name the column in `real_values`, and the other checks will run."
    yield finding("missing_code", " ".join(each.detail for each in found), remedy, note)


def _levels_without(model: CheckedModel, found: list[MissingCodes]) -> list[Label] | None:
    """Returns an ordered response's levels without those that are codes for a missing value."""
    codes = {
        label(code) for each in found if each.column in model.design.response.columns for code in each.codes
    }
    levels = model.design.spec.levels
    return levels and [level for level in levels if label(level) not in codes]


def _outlier_findings(model: CheckedModel, draws: Draws) -> Iterator[Finding]:
    groupings = {each.name: each for recipe in model.design.recipes for each in recipe.groupings}
    for group, levels in far_levels(model.design, model.observations, draws).items():
        detail = (
            f"Among the levels of {listed([group])}, {listed(levels)} lie{'s' if len(levels) == 1 else ''} "
            "far from the rest. Normal effects pull such a level in, and understate how much it differs."
        )
        if remedy := heavy_tailed(model, groupings[group]):
            yield finding("outlying_group", detail, remedy)


def _family_findings(
    model: CheckedModel, sample: Sample, draws: Draws, seed: int, has_faults: bool
) -> list[Finding]:
    response = model.design.response
    if response.errors and (found := list(heterogeneity_findings(model, sample, draws))):
        return found
    if response.is_time:
        return hazard_findings(model, sample, draws, seed)
    return shape_findings(model, sample, draws, seed, has_faults)


def misfit_findings(model: CheckedModel, draws: Draws, seed: int) -> tuple[list[Finding], list[Finding]]:
    """Returns the findings, and the suspicions: faults on weaker evidence, which only a study acts on."""
    design, few = model.design, sample_of(model.observations, _MOST_SIMULATED, seed)
    # A false value would be blamed on the terms. The family is still checked, in case the value is real.
    if coded := list(_missing_code_findings(model)):
        return [*coded, *_family_findings(model, few, draws, seed, has_faults=True)], []
    # The scores' products take room for each pair of linear predictors.
    most = min(_MOST_SCORED, _MOST_PRODUCTS // len(design.recipes) ** 2)
    sample = few if len(few) < min(most, _MOST_SIMULATED) else sample_of(model.observations, most, seed)
    count = min(int(np.clip(_CELLS // len(sample), _FEWEST_DRAWS, _MOST_DRAWS)), draws.count)
    fitted = fitted_columns(design.layout, sample, few_of(draws, count), count, seed)
    has_counts = FAMILIES[design.layout.family].support == "count" and not design.response.is_censored
    # A wrong level would pass for many other faults.
    if has_counts and (uncalibrated := list(calibration_findings(model, sample, fitted.scores))):
        return uncalibrated, []
    columns = predictors(design, model.table, sample, model.training)
    periods = table_periods(design, model.table)
    times = set(periods.columns if periods else ())
    over_time = list(period_findings(model, sample, periods, fitted.scores)) if periods else []
    if over_time:
        # A level that wanders looks like a bend.
        columns = [each for each in columns if not times & set(each.columns)]
    # The plain average of censored values, or of estimates of unequal precision, is no test of a model.
    has_means = design.response.horizon is None and not design.response.errors
    if has_means and not FAMILIES[design.layout.family].is_discrete:
        model = replace(model, skewed_families=skewed_families(columns, fitted.scores))
    fitted = replace(fitted, clusterings=cache(partial(possible_clusters, model, sample, columns)))
    findings, suspicions = structure_findings(model, sample, columns, fitted)
    codes = {each.code for each in findings}
    of_clusters = cluster_findings(model, sample, columns, fitted, times)
    in_space, faint = spatial_findings(model, sample, fitted.scores, draws)
    suspicions += faint
    findings = [*in_space, *over_time, *findings, *(each for each in of_clusters if each.code not in codes)]
    if has_means and not codes & FAULTS_OF_THE_MEAN:
        certain, suspected = mean_findings(model, columns, row_sizes(design, sample), fitted)
        findings, suspicions = findings + certain, suspicions + suspected
    if has_counts and not (in_space or over_time):
        # The drift is tested with an allowance for a missing group, which therefore does not explain it.
        is_explained = any(each.code != "group_differences" for each in findings)
        findings += cure_findings(model, columns, fitted, is_explained)
    of_shape = _family_findings(model, few, draws, seed, bool(findings))
    if any(each.code == "hazard_shape" and each.next_model for each in of_shape):
        # Rows at high risk meet the early hazard and the rest the late one, which looks like two shapes.
        findings = [each for each in findings if each.code != "unequal_spread"]
    # Spreads that differ look like heavy tails, whose cure would answer with medians in place of means.
    findings += [each for each in of_shape if each.code != "heavy_tails" or "unequal_spread" not in codes]
    # Any other fault can make a level look far out.
    findings = findings or list(_outlier_findings(model, draws))
    if design.response.is_time:
        return findings, suspicions
    return findings or list(pit_findings(model, few, draws, seed)), suspicions


def prior_findings(model: CheckedModel, draws: Draws, seed: int) -> Iterator[Finding]:
    """Warns if draws from the priors alone put the mean outcome far from the data's."""
    scores = np.array([*ordered_levels(model.design).values()], dtype=float)
    sample, statistics = sample_of(model.observations, _PRIOR_OBSERVATIONS, seed), plain_statistics(scores)
    count = min(_PRIOR_DRAWS, draws.count)
    mean = compare(
        model.design.layout, sample, few_of(draws, count), count, {"mean": statistics["mean"]}, seed
    )["mean"]
    if min(mean.as_high, mean.as_low) <= TAIL:
        lower, upper = np.quantile(mean.replicated.clip(-1e300, 1e300), [0.025, 0.975])
        filled = ", with its censored values drawn from the priors" if sample.bounds else ""
        yield finding(
            "prior_excludes_data",
            f"The priors expect a mean outcome of {lower:.3g} to {upper:.3g}, but the data's is "
            f"{np.median(mean.observed):.3g}{filled}. A fit would be pulled away from the data.",
            Remedy("draws from the default priors", model.changed(priors={})),
            "Or correct your own: they are on the scale of the link, and for each unit of exposure.",
        )

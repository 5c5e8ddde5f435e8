"""What a regression's weights mean: the checks of a survey's design, and frequencies that look like one."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in, quoted_name, source
from riskfit.findings import Finding
from riskfit.model.encoding import Training
from riskfit.model.formula.editing import without_weights
from riskfit.model.formula.formula import Formula, parse_formula
from riskfit.model.spec import RegressionSpec
from riskfit.model.survey import Clusters, clusters_of, sampling_weights
from riskfit.wording import counted

# With fewer, the t distribution of an estimate has no variance.
FEWEST_DEGREES = 3
_FEW_DEGREES = 8
_WEIGHT_NAME = re.compile(r"weight|wgt|wght|wt$|^wt|^pw$|expan|inflat", re.IGNORECASE)
# A table of counts is seldom so long and yet so full.
_LEAST_TYPICAL_WEIGHT, _FEWEST_SAMPLED = 5, 200


def with_survey(formula: Formula, spec: RegressionSpec, table: pl.DataFrame) -> Formula:
    """Returns the formula with the survey's weights, if the spec has a survey."""
    if spec.survey is None:
        return formula
    if formula.weights and spec.survey.weights in names_in(formula.weights):
        detail = f"`survey` already weights the rows by '{spec.survey.weights}'. Remove weights()."
        raise InputError("bad_option", detail, "/survey")
    if formula.errors:
        raise InputError("bad_option", "Published estimates, with se(), are no survey's rows.", "/survey")
    if spec.missing == "impute":
        detail = (
            "Gaps cannot be imputed in a survey, since the imputed values would not carry the design's "
            'doubt. Use the survey\'s own imputed columns, or set missing to "drop" or "level".'
        )
        raise InputError("bad_option", detail, "/missing")
    sampling_weights(table, spec.survey)
    # Beside a survey, weights() serves to leave rows out while their clusters stay in the design.
    factors = [f"({source(formula.weights)})"] if formula.weights else []
    return replace(
        formula, weights=parse(" * ".join([*factors, quoted_name(spec.survey.weights)])), is_sampled=True
    )


def weight_findings(table: pl.DataFrame, spec: RegressionSpec, training: Training) -> Iterator[Finding]:
    """Raises InputError where a survey's design can give this model no interval."""
    if spec.survey is None:
        yield from _like_sampling_weights(table, spec, training)
        return
    clusters, rows = clusters_of(table, spec.survey), training.observations.rows
    [degrees], used = clusters.degrees(rows), len(np.unique(clusters.of_row[rows]))
    units = counted(used, "cluster" if spec.survey.clusters else "row")
    basis = f"{units} in {counted(int(clusters.stratum.max()) + 1, 'stratum', 'strata')}"
    freedom = counted(degrees, "degree of freedom", "degrees of freedom")
    if degrees < FEWEST_DEGREES:
        detail = f"The rows come from {basis}, which leaves {freedom}. An interval needs {FEWEST_DEGREES}."
        raise InputError("too_few_clusters", f"{detail} Merge strata, or use more of the survey.", "/survey")
    if spec.survey.clusters:
        _refuse_groups_within(clusters, training)
    unweighted = int((table.get_column(spec.survey.weights).to_numpy() == 0).sum())
    notes = [
        f"The figures are for the population that the rows stand for. Intervals rest on {basis} ({freedom}).",
        unweighted and f"Left out {counted(unweighted, 'row')} with a weight of zero.",
        clusters.merger_note(),
        not spec.survey.clusters and "No clusters were named, so each row is taken as drawn by itself.",
    ]
    is_few = degrees < _FEW_DEGREES
    yield Finding(
        code="survey_design",
        severity="warning" if is_few else "info",
        detail=" ".join(each for each in notes if isinstance(each, str)),
        advice=("With so few, the intervals are wide and rough; read medians, not means. " if is_few else "")
        + "The draws are a pseudo-posterior, corrected for the design, so probabilities are approximate.",
    )


def _refuse_groups_within(clusters: Clusters, training: Training) -> None:
    seen = training.observations
    for recipe, columns in zip(training.recipes, seen.matrices.predictors, strict=True):
        for grouping, group in zip(recipe.groupings, columns.groups, strict=True):
            present = clusters.totals(seen.rows, seen.weights, group.level, len(grouping.levels)) > 0
            if np.median(present.sum(axis=0)) <= 1:
                detail = (
                    f"The levels of '{grouping.name}' lie within the survey's clusters. Their spread in the "
                    "population cannot be told without a weight for each stage of sampling. Remove the "
                    "term: the intervals already allow for the clusters and all within them."
                )
                raise InputError("group_within_clusters", detail, "/formula")


def _like_sampling_weights(
    table: pl.DataFrame, spec: RegressionSpec, training: Training
) -> Iterator[Finding]:
    """Frequencies need no rounding, and are seldom called weights."""
    if training.response.weights is None:
        return
    seen, written = training.observations, parse_formula(spec.formula).weights
    columns = [name for name in names_in(written) if name in table] if written else []
    if not written or len(columns) != 1 or not table.schema[columns[0]].is_numeric():
        return
    own = table.get_column(columns[0]).to_numpy()[seen.rows]
    is_rounded = (own % 1 != 0).mean() > 0.5 and np.abs(own - seen.weights).max() < 1
    is_named = _WEIGHT_NAME.search(columns[0]) and np.median(seen.weights) >= _LEAST_TYPICAL_WEIGHT
    if not (is_rounded or (is_named and len(own) >= _FEWEST_SAMPLED)):
        return
    changes = {"formula": without_weights(spec.formula), "priors": {}}
    changes |= {"missing": "drop"} if spec.missing == "impute" else {}
    model = spec.model_dump(mode="json", exclude_defaults=True) | changes
    yield Finding(
        code="sampling_weights",
        severity="warning",
        detail=f"'{columns[0]}' looks like a survey's weights, but weights() takes the {len(own):,} rows for "
        f"{seen.weights.sum():,.0f} real observations. If so, the intervals are about "
        f"{np.sqrt(seen.weights @ seen.weights / seen.weights.sum()):,.0f} times too narrow, or more.",
        advice="Fit `next_model`, which gives the weights as `survey`, and add the survey's `strata` and "
        "`clusters` to it. If each row really occurred that many times, nothing need be done.",
        next_model=model | {"survey": {"weights": columns[0]}},
    )

"""From a table and a spec to a design, the training matrices, and what the reader should know of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.errors import InputError, pointing
from riskfit.expressions.tree import names_in, source
from riskfit.expressions.values import type_of
from riskfit.findings import Finding
from riskfit.model.areas import ONE_KIND_OF_AREA, grid_neighbours, model_neighbours
from riskfit.model.censoring.coding import Coded, censoring_findings
from riskfit.model.design import (
    MAX_COEFFICIENTS,
    MAX_EFFECTS,
    MAX_SERIES_EFFECTS,
    Design,
    Recipe,
    Variable,
    check_size,
    term_areas,
)
from riskfit.model.encoding import Encoder, Training, offset_values, optional
from riskfit.model.families.family import Family
from riskfit.model.formula.formula import Formula, parse_formula
from riskfit.model.formula.terms import Side
from riskfit.model.formula.variables import STRUCTURED_FORMS
from riskfit.model.identifiability import design_findings, separation_findings
from riskfit.model.inputs import describe_inputs
from riskfit.model.matrices import Observations
from riskfit.model.moments import moments
from riskfit.model.neighbours import Neighbours
from riskfit.model.parameters import lay_out
from riskfit.model.priors import parse_priors
from riskfit.model.response import (
    check_response_options,
    learn_response,
    row_weights,
    trial_counts,
    with_follow_up,
)
from riskfit.model.rows import Rows
from riskfit.model.selection import rows_to_fit, side_expressions
from riskfit.model.spec import RegressionSpec, extra_sides, family_and_link, formula_path
from riskfit.model.terms import cs, fixed, group
from riskfit.model.terms.kinds import KINDS, learn_variables, penalty_of
from riskfit.model.terms.term import Scope
from riskfit.model.weighting import weight_findings, with_survey


@dataclass(frozen=True)
class Built:
    design: Design
    observations: Observations
    findings: tuple[Finding, ...]
    training: Training | None = None  # with which other priors can be laid out


def build_design(
    table: pl.DataFrame,
    spec: RegressionSpec,
    known: Mapping[str, Variable] | None = None,
    neighbours: pl.DataFrame | Neighbours | None = None,
    seeks_separation: bool = True,
) -> Built:
    """Raises InputError for anything wrong with the spec, or with the table for this spec.

    `known` holds the variables of an earlier design for the same rows, which keep their coding.
    `neighbours` is the table of the dataset that the spec names, or what an earlier design made of it.
    """
    with pointing("formula"):
        family, link, formula, sides = _read(spec, table)
        given = parse_priors(spec.priors)
        rows, findings = rows_to_fit(table, formula, sides, spec.missing)
        if isinstance(neighbours, pl.DataFrame):
            neighbours = model_neighbours(neighbours, table, formula, sides)
        if spec.grid and spec.neighbours:
            raise InputError("bad_option", ONE_KIND_OF_AREA, "/grid")
        if spec.grid and not neighbours:
            neighbours = grid_neighbours(table, spec.grid)
        training = _encode(formula, sides, spec, family, link, rows, known or {}, neighbours)
        layout, priors = lay_out(training, given)
        if not spec.prior_only:
            findings += [
                *weight_findings(table, spec, training),
                *_censoring_findings(training, spec),
                *design_findings(training),
                *(separation_findings(training) if seeks_separation else ()),
            ]
    resolved = {"link": link, "priors": priors}
    needed = [
        *filter(None, [formula.trials, formula.errors]),
        *(n for s in sides.values() for n in side_expressions(s)),
    ]
    names = [name for node in needed for name in names_in(node) if name in rows.table]
    levels = training.response.levels
    design = Design(
        spec=spec.model_copy(
            update=resolved | ({"levels": levels.names} if family.support == "ordered" and levels else {})
        ),
        layout=layout,
        inputs=describe_inputs(names, training.scope.variables, rows),
        response=training.response,
        recipes=tuple(training.recipes),
        variables=dict(training.scope.variables),
        types={column.name: type_of(column) for column in rows.table},
        neighbours=None if neighbours == term_areas(training.scope.variables) else neighbours,
    )
    return Built(design, training.observations, tuple(findings), training)


def training_rows(
    table: pl.DataFrame, spec: RegressionSpec, neighbours: Neighbours | None = None
) -> Training:
    """Encodes the rows, which is most of a design's cost. `lay_out` can then try them with any priors."""
    with pointing("formula"):
        family, link, formula, sides = _read(spec, table)
        rows, _ = rows_to_fit(table, formula, sides, spec.missing)
        return _encode(formula, sides, spec, family, link, rows, {}, neighbours)


def _censoring_findings(training: Training, spec: RegressionSpec) -> list[Finding]:
    if not (bounds := training.observations.bounds):
        return []
    coded = Coded(training.family, training.response, training.scope.rows, bounds, training.weights)
    return list(censoring_findings(coded, spec))


def _read(spec: RegressionSpec, table: pl.DataFrame) -> tuple[Family, str, Formula, dict[str, Side]]:
    family, link = family_and_link(spec)
    formula = with_survey(parse_formula(spec.formula), spec, table)
    check_response_options(formula, spec, family)
    sides = {"mu": formula.side, **extra_sides(spec, family)}
    cs.check_family(sides, family)
    return family, link, formula, sides


def _encode(
    formula: Formula,
    sides: Mapping[str, Side],
    spec: RegressionSpec,
    family: Family,
    link: str,
    rows: Rows,
    known: Mapping[str, Variable],
    neighbours: Neighbours | None,
) -> Training:
    response = learn_response(formula, spec, family, rows)
    frequencies = row_weights(optional(response.weights), rows, response.is_sampled)
    if response.is_sampled:
        frequencies = frequencies / frequencies.mean()
    offsets = {}
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            offsets[parameter] = [rows.frozen(offset.expression, frequencies) for offset in side.offsets]
    # Rows with no trials or no exposure add nothing, so they have no say in means, scales or priors either.
    offset = offset_values(offsets["mu"], "mu", family, rows)
    trials = trial_counts(optional(response.trials), rows)
    weights = frequencies * (np.isfinite(offset) & (trials > 0))
    if not weights.any():
        raise InputError("no_rows", "Every row has zero trials or zero exposure, so there is nothing to fit.")
    sizes = np.exp(offset - offset.max()) if link == "log" else trials
    variables = learn_variables(sides, rows, weights, sizes, spec.missing == "level", known, neighbours)
    encoder = Encoder(family, variables, rows)
    recipes, thresholds = [], len(response.levels.labels) - 1 if response.levels else 0
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            recipe = _recipe(parameter, side, tuple(map(source, offsets[parameter])), encoder.scope)
        recipes += cs.split(recipe, side, thresholds)
    if response.errors:
        known_sigma = (f"log({response.errors})",)
        recipes.append(
            Recipe(
                parameter="sigma", intercept=False, terms=(), groupings=(), penalised=(), offsets=known_sigma
            )
        )
    _check_totals(recipes, encoder.variables)
    observations = encoder.observations(recipes, response)
    response = with_follow_up(response, family, observations, weights)
    spreads = [moments(columns.population, weights) for columns in observations.matrices.predictors]
    return Training(family, link, encoder.scope, response, recipes, observations, weights, spreads)


def _recipe(parameter: str, side: Side, offsets: tuple[str, ...], scope: Scope) -> Recipe:
    if not (side.intercept or side.terms or side.varying):
        raise InputError(
            "bad_term", "The formula has nothing to estimate. For an intercept alone, write '~ 1'."
        )
    with_coefficients = [term for term in side.terms if term[0].form not in STRUCTURED_FORMS]
    return Recipe(
        parameter=parameter,
        intercept=side.intercept,
        groupings=group.learn(side, scope),
        terms=fixed.code_terms(with_coefficients, side.intercept, scope.variables),
        penalised=tuple(term[0].key for term in side.terms if KINDS[term[0].form].penalty),
        offsets=offsets,
    )


def _check_totals(recipes: Sequence[Recipe], variables: Mapping[str, Variable]) -> None:
    coefficients = sum(len(term.coefficients) for recipe in recipes for term in recipe.terms)
    shapes = [penalty_of(variables[key]).shape(variables[key]) for each in recipes for key in each.penalised]
    dense = sum(width for levels, width in shapes if levels == 1)
    check_size(coefficients + dense, MAX_COEFFICIENTS, "coefficients", "Use fewer terms.")
    periods = sum(levels * width for levels, width in shapes if levels > 1)
    advice = "Use longer periods, larger areas or fewer series."
    check_size(periods, MAX_SERIES_EFFECTS, "effects over time and space", advice)
    effects = periods + sum(group.size(grouping) for recipe in recipes for grouping in recipe.groupings)
    check_size(effects, MAX_EFFECTS, "group effects", "Use coarser groups or fewer varying coefficients.")

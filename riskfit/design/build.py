"""From a table and a spec to a design, the training matrices, and what the reader should know of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.design.checks import design_findings
from riskfit.design.design import Design, Variable
from riskfit.design.encoding import Encoder, offset_values, optional
from riskfit.design.group_means import learn_group_means
from riskfit.design.inputs import describe_inputs
from riskfit.design.matrices import Observations
from riskfit.design.moments import moments
from riskfit.design.parameters import lay_out
from riskfit.design.priors import parse_priors
from riskfit.design.recipes import check_totals, group_key, make_recipes
from riskfit.design.response import check_response_options, frequency_weights, learn_response, trial_counts
from riskfit.design.rows import Rows
from riskfit.design.selection import select_rows, side_expressions
from riskfit.design.spec import RegressionSpec, extra_sides, family_and_link, formula_path, pointing
from riskfit.design.training import Training
from riskfit.design.variables import learn_group, learn_variable
from riskfit.errors import InputError
from riskfit.expressions.tree import names_in, source
from riskfit.expressions.values import type_of
from riskfit.families.family import Family
from riskfit.findings import Finding
from riskfit.formula.formula import Formula, parse_formula
from riskfit.formula.terms import Side
from riskfit.formula.variables import Variable as Written


@dataclass(frozen=True)
class Built:
    design: Design
    observations: Observations
    findings: tuple[Finding, ...]


def build_design(table: pl.DataFrame, spec: RegressionSpec) -> Built:
    """Raises InputError for anything wrong with the spec, or with the table for this spec."""
    with pointing("formula"):
        family, link = family_and_link(spec)
        formula = parse_formula(spec.formula)
        check_response_options(formula, spec, family)
        sides = {"mu": formula.side, **extra_sides(spec, family)}
        given = parse_priors(spec.priors)
        rows, findings = select_rows(table, formula, sides, spec.missing)
        training = _encode(formula, sides, spec, family, link, rows)
        layout, priors = lay_out(training, given)
        if not spec.prior_only:
            findings += design_findings(training)
    resolved = {"link": link, "priors": priors}
    needed = [
        *([formula.trials] if formula.trials else []),
        *(n for s in sides.values() for n in side_expressions(s)),
    ]
    names = [name for node in needed for name in names_in(node) if name in rows.table]
    levels = training.response.levels
    design = Design(
        spec=spec.model_copy(
            update=resolved | ({"levels": levels.names} if family.support == "ordered" and levels else {})
        ),
        layout=layout,
        inputs=describe_inputs(names, training.encoder.variables, rows),
        response=training.response,
        recipes=tuple(training.recipes),
        variables=dict(training.encoder.variables),
        types={column.name: type_of(column) for column in rows.table},
    )
    return Built(design, training.observations, tuple(findings))


def _encode(
    formula: Formula, sides: Mapping[str, Side], spec: RegressionSpec, family: Family, link: str, rows: Rows
) -> Training:
    response = learn_response(formula, spec, family, rows)
    frequencies = frequency_weights(optional(response.weights), rows)
    offsets = {}
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            offsets[parameter] = [rows.frozen(offset.expression, frequencies) for offset in side.offsets]
    # Rows with no trials or no exposure add nothing, so they have no say in means, scales or priors either.
    exposed = np.isfinite(offset_values(offsets["mu"], "mu", family, rows))
    weights = frequencies * (exposed & (trial_counts(optional(response.trials), rows) > 0))
    if not weights.any():
        raise InputError("no_rows", "Every row has zero trials or zero exposure, so there is nothing to fit.")
    encoder = Encoder(family, _variables(sides, rows, weights, spec.missing == "level"), rows)
    recipes, thresholds = [], len(response.levels.labels) - 1 if response.levels else 0
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            recipes += make_recipes(
                parameter, side, tuple(map(source, offsets[parameter])), encoder, thresholds
            )
    check_totals(recipes, encoder.variables)
    observations = encoder.observations(recipes, response)
    spreads = [moments(columns.population, weights) for columns in observations.matrices.predictors]
    return Training(link, encoder, response, recipes, observations, weights, spreads)


def _variables(
    sides: Mapping[str, Side], rows: Rows, weights: Floats, missing_level: bool
) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            for written in side.variables():
                if written.key not in variables and not written.averaged:
                    variables[written.key] = learn_variable(written, rows, weights, missing_level)
            for written in side.groups():
                if group_key(written) not in variables:
                    variables[group_key(written)] = learn_group(written, rows, weights, missing_level)
            for written in side.variables():
                if written.averaged and written.key not in variables:
                    groups = {key: variables[key] for key in _averaged_over(written, side)}
                    variables[written.key] = learn_group_means(written, groups, rows, weights, missing_level)
    return variables


def _averaged_over(written: Written, side: Side) -> list[str]:
    for varying in side.varying:
        if set(varying.group) == set(written.group):
            return [group_key(part) for part in varying.group]
    group = ":".join(part.key for part in written.group)
    raise InputError("bad_term", f"'{written.label[:80]}' needs its group in the formula. Add (1 | {group}).")

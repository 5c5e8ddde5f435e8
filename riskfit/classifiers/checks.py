"""All that can be said of a labelled table and a spec before anything is fitted."""

from dataclasses import dataclass

import polars as pl

from riskfit.classifiers.cautions import split_findings
from riskfit.classifiers.columns import levels_of
from riskfit.classifiers.encoding import Feature, is_category
from riskfit.classifiers.leakage import is_identifier, leakage_findings
from riskfit.classifiers.problem import Problem, build_problem
from riskfit.classifiers.spec import LabelledSpec
from riskfit.classifiers.splits import Split, learn_encoding, split_rows
from riskfit.expressions.values import DTYPES
from riskfit.findings import Finding
from riskfit.jobs import Input

_MAX_LISTED_LEVELS = 1000


@dataclass(frozen=True)
class Checked:
    problem: Problem
    split: Split
    features: list[Feature]
    inputs: list[Input]
    findings: list[Finding]


def _input(column: pl.Series, spec: LabelledSpec) -> Input:
    kind = next(name for name, dtype in DTYPES.items() if column.dtype == dtype)
    if is_category(column, spec.categorical):
        # With no list of levels, any value is taken: a new ID is no mistake.
        is_open = column.n_unique() > _MAX_LISTED_LEVELS or is_identifier(column)
        return Input(name=column.name, type=kind, levels=None if is_open else levels_of(column))
    ends = column.cast(pl.String if kind == "date" else pl.Float64)
    return Input.model_validate(
        {"name": column.name, "type": kind, "minimum": ends.min(), "maximum": ends.max()}
    )


def check(table: pl.DataFrame, spec: LabelledSpec, seed: int) -> Checked:
    problem = build_problem(table, spec)
    split = split_rows(problem, spec, seed)
    return Checked(
        problem=problem,
        split=split,
        features=learn_encoding(problem, spec, split),
        inputs=[_input(column, spec) for column in problem.features],
        findings=[
            *leakage_findings(problem, spec.target),
            *problem.findings,
            *split_findings(problem, spec, split),
        ],
    )

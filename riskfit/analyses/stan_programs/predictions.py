"""Predictions from a program: its generated quantities, worked out for new data under each stored draw.

They need the compiled program, which only a worker has, so each is a job.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.predictions import (
    Prediction,
    PredictionOptions,
    check_draws_asked,
    described,
    prediction_figures,
    row_limits,
    total_limits,
)
from riskfit.analyses.questions import QuestionSpec, question, result_of
from riskfit.analyses.row_groups import check_columns, group_rows, group_sums, row_labels
from riskfit.analyses.stan_programs import cmdstan
from riskfit.analyses.stan_programs.data import Bound, bind, inputs_of
from riskfit.analyses.stan_programs.declarations import Checked, stored_program
from riskfit.analyses.stan_programs.executables import compiled
from riskfit.analyses.stan_programs.mixed_rows import check_trial, trials_for
from riskfit.analyses.stan_programs.new_data import NewData, new_data
from riskfit.analyses.stan_programs.output import Messages, stan_name, variable_of
from riskfit.analyses.stan_programs.report import spoken
from riskfit.analyses.stan_programs.result import labels_of, stans_reason, undefined_finding
from riskfit.analyses.stan_programs.spec import DATA, Data, StanSpec
from riskfit.analyses.stan_programs.types import Values
from riskfit.arrays import Bools, Floats
from riskfit.charts.figures import row_name, spread
from riskfit.charts.report import Report, Section, intervals_note
from riskfit.charts.report import table as report_table
from riskfit.draws import Draws
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Input, Parent
from riskfit.listing import listing_of
from riskfit.model.inputs import range_finding
from riskfit.posterior.chunks import chunks, map_pieces, portion, tell
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws
from riskfit.records import Record, Request
from riskfit.wording import counted


class ProgramOptions(Request):
    variable: str | None = Field(
        None,
        description="For a Stan program: the generated quantity to give. By default the first, other than "
        "`log_lik`, that has a value for each new row.",
    )
    data: Data = Field({}, description=f"For a Stan program: the data that change. {DATA}")


class QuantitySpec(QuestionSpec, PredictionOptions, ProgramOptions):
    """A program's generated quantity, for new data."""

    kind: Literal["generated_quantity"] = Field("generated_quantity", description="The kind of job.")


class GeneratedQuantity(Record):
    variable: str = Field(description="The generated quantity that was worked out.")
    data: Annotated[Sequence[Prediction], listing_of(Prediction)] = Field(
        description="Its elements in Stan's order, in which the first index runs fastest, or their totals."
    )
    findings: list[Finding] = Field(description="The fit's, and `extrapolation` where it applies.")


def _check_is_by_row(count: int | None, table: pl.DataFrame, spec: QuantitySpec, new: NewData) -> None:
    is_needed = spec.keep or spec.by or (spec.threshold and spec.threshold.column)
    if is_needed and not (new.is_by_row and count in (None, table.height)):
        detail = (
            f"'{new.variable.name}' does not have one value for each row, so the rows' columns cannot be set "
            "beside it."
        )
        raise InputError("bad_option", detail, "/variable")


def _prepare(parent: Parent, table: pl.DataFrame, spec: QuantitySpec) -> tuple[Checked, NewData, Bound]:
    """Makes every check that needs no draws."""
    if parent.model["kind"] != "stan":
        raise InputError(
            "no_predictions", "Only a job that ran a Stan program has generated quantities.", "/parent"
        )
    for option in ("type", "new_groups"):
        if getattr(spec, option) != PredictionOptions.model_fields[option].default:
            detail = (
                f"A program takes no `{option}`: its own code says what is predicted. Choose a `variable`."
            )
            raise InputError("bad_option", detail, f"/{option}")
    check_columns(table, spec)
    row_limits(table, spec)
    program, model = stored_program(parent.results), StanSpec(**parent.model)
    bound = bind(program, model.data, model.indices, parent.table())
    new = new_data(program, bound, parent.table(), table, spec.data, spec.variable)
    list(trials_for(program, bound.values, new))  # Refuses what no trial could check.
    draws, width = draw_count(parent.results), new.variable.declared.width(new.values)
    cmdstan.check_room(sum(each.declared.width(new.values) for each in program.generated_quantities), draws)
    _check_is_by_row(width or None, table, spec, new)
    check_draws_asked(spec, len(group_rows(table, spec.by).keys) if spec.aggregate else width, draws)
    return program, new, bound


def _parameters(parent: Parent) -> Draws:
    """As one chain, by CmdStan's names."""
    columns = parent.results.document("parameter_columns")
    return Draws(tuple(columns), stored_draws(parent.results)(list(map(stan_name, columns)))[:, None])


def _generated(
    parent: Parent, program: Checked, executable: Path, new: NewData, seed: int
) -> tuple[Draws, Messages]:
    if program.parameters:
        return cmdstan.generate(executable, new.values, _parameters(parent), seed, tell)
    # CmdStan cannot generate from no parameters, and sampling again is the same thing.
    draws = draw_count(parent.results)
    arguments = {"chains": 1, "seed": cmdstan.stan_seed(seed), **cmdstan.without_parameters(draws)}
    return cmdstan.sample(executable, new.values, arguments, draws, tell)


def _check_mixed_rows(
    parent: Parent, program: Checked, executable: Path, bound: Bound, new: NewData, is_defined: Bools
) -> None:
    """`is_defined` marks the draws that gave a prediction."""

    def generate(values: Values, parameters: Draws, seed: int) -> Draws:
        return cmdstan.generate(executable, values, parameters, seed, lambda _: tell(0))[0]

    for trial in trials_for(program, bound.values, new) if is_defined.any() else ():
        every = _parameters(parent)
        parameters = Draws(every.names, every.values[..., is_defined])
        check_trial(program, bound.values, new, trial, parameters, generate)


def _extrapolation(inputs: Sequence[Input], table: pl.DataFrame) -> Iterator[Finding]:
    for each in inputs:
        values = table.get_column(each.name)
        if isinstance(each.minimum, float) and isinstance(each.maximum, float) and values.dtype.is_numeric():
            outside = ((values < each.minimum) | (values > each.maximum)).arg_true()
            if len(outside):
                advice = "There the program's formula carries on unchanged, which no data can confirm."
                first = outside[0] + 1, values[outside[0]]
                yield range_finding(each, len(outside), table.height, *first, advice)


@np.errstate(all="ignore")
def _summarised(
    names: Sequence[str], words: Mapping[str, str], draws: Floats, table: pl.DataFrame, spec: QuantitySpec
) -> Sequence[Prediction]:
    limits, labels = row_limits(table, spec), {"name": list(names), **row_labels(table, spec, None)}
    if words:
        labels["label"] = [words[name] for name in names]
    if spec.aggregate:
        grouping = group_rows(table if spec.by else pl.DataFrame({"": names}), spec.by)
        group, order = grouping.group, np.argsort(grouping.group, kind="stable")
        shares = 1 / np.bincount(group)[group] if spec.aggregate == "mean" else np.ones(len(group))
        pieces = (draws[order[part]] * shares[order[part], None] for part in chunks(*draws.shape))
        draws = np.concatenate(list(group_sums(pieces, group[order])))
        limits, labels = total_limits(limits, group, shares), dict(row_labels(table, spec, grouping))

    def figures(part: slice) -> Floats:
        with np.errstate(all="ignore"):
            return prediction_figures(draws[None, part], spec, None if limits is None else limits[part])

    return described(np.concatenate(list(map_pieces(figures, chunks(*draws.shape)))), spec, labels)


def _answer(parent: Parent, table: pl.DataFrame, spec: QuantitySpec) -> GeneratedQuantity:
    program, new, bound = _prepare(parent, table, spec)
    inputs = [each for each in inputs_of(bound, parent.table()) if each.name in new.columns]
    with portion(0, 4):
        executable = compiled(program.code, lambda: tell(0))
    with portion(1, 4):
        seed = parent.sampler.seed if spec.seed is None else spec.seed
        written, messages = _generated(parent, program, executable, new, seed)
    name = new.variable.name
    if not (columns := [each for each in written.names if variable_of(each) == name]):
        raise InputError("no_output", f"With these data '{name}' is empty. Give its rows in `data`.")
    _check_is_by_row(len(columns), table, spec, new)
    draws = written.of(columns)
    with portion(2, 4):
        is_defined = np.count_nonzero(~np.isnan(draws), axis=0) > 0
        _check_mixed_rows(parent, program, executable, bound, new, is_defined)
    findings = [*fit_findings(parent.results), *_extrapolation(inputs, table)]
    if not np.isfinite(draws).all():
        # Quantiles would take NaN for the highest value.
        draws[np.isnan(draws).any(axis=1)] = np.nan
        findings.append(undefined_finding([name], stans_reason(messages, in_sampling=not program.parameters)))
    with portion(3, 4):
        data = _summarised(
            list(map(stan_name, columns)), labels_of(program, bound, columns), draws, table, spec
        )
    return GeneratedQuantity(variable=name, data=data, findings=findings)


def _report(job: Parent) -> Report:
    found = result_of(job, GeneratedQuantity)
    how = {"sum": ", summed", "mean": ", averaged", None: ""}[job.model["aggregate"]]
    answer = f"This is the program's '{spoken(found.variable)}' for new data{how}"
    answer += (
        f": {spread(found.data[0])}."
        if len(found.data) == 1
        else f", in {counted(len(found.data), 'value')}."
    )
    rows = (
        [
            row_name(number, each.by or each.keep)
            if each.by or each.keep
            else spoken(each.label or each.name or "All"),
            spread(each),
        ]
        for number, each in enumerate(found.data, 1)
    )
    section = Section("The predictions", [report_table(["For", "Prediction"], rows, len(found.data))])
    return Report("Predictions", [answer], [section], found.findings, [intervals_note(job.model["level"])])


GENERATED_QUANTITY = replace(
    question(QuantitySpec, _answer, lambda: [GeneratedQuantity], _report, _prepare),
    needs_dataset=False,
    needs_worker=True,
)

"""The job that runs a caller's own Stan program."""

import re
from collections.abc import Iterator

import numpy as np

from riskfit.analyses import Kind
from riskfit.analyses.stan_programs import literals
from riskfit.analyses.stan_programs.cmdstan import check_room
from riskfit.analyses.stan_programs.data import (
    Bound,
    bind,
    check_names,
    inputs_of,
    separate_indices,
    sizes_of,
)
from riskfit.analyses.stan_programs.declarations import Checked
from riskfit.analyses.stan_programs.executables import compiled
from riskfit.analyses.stan_programs.exported import program_outcomes
from riskfit.analyses.stan_programs.flow import LOG_LIK, Flow
from riskfit.analyses.stan_programs.predictions import GENERATED_QUANTITY
from riskfit.analyses.stan_programs.report import PLOTS, program_report
from riskfit.analyses.stan_programs.result import program_result
from riskfit.analyses.stan_programs.sampling import fit_program, scores_rows, starting_values
from riskfit.analyses.stan_programs.spec import StanSpec
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Resolved, Result, Task
from riskfit.tables.roles import any_column
from riskfit.timing import Stopwatch
from riskfit.wording import listed

# The share of the job that is done when sampling ends.
_SAMPLED = 0.95
_UNKNOWN_OUTCOME = Finding(
    code="unknown_outcome",
    severity="info",
    detail=f"It is not plain which variable `{LOG_LIK}` scores, so this job can be compared only with fits "
    "of the same program to the same arrays.",
    advice="To compare it with other models, name that variable in `outcome`.",
)


def _check_inits(program: Checked, spec: StanSpec, bound: Bound) -> None:
    if not isinstance(spec.options.inits, dict):
        return
    check_names(spec.options.inits, program.parameters, "options/inits", "parameters")
    try:
        given = starting_values(program, spec.options)
        for each in program.parameters:
            if isinstance(given, dict) and each.name in given:
                literals.check(each, each.declared, given[each.name], bound.values)
    except InputError as error:
        error.pointer = error.pointer.replace("/data", "/options/inits", 1)
        raise


def _check_order(program: Checked, spec: StanSpec, bound: Bound) -> None:
    """The alphabet is no order for the levels of an ordered outcome."""
    for name in bound.indices.keys() - spec.indices.keys():
        is_ordered = re.search(rf"\b{name}(\[.*\])? ~ ordered_|\bordered_\w+\({name}\b", program.layout)
        if is_ordered and not all(map(str.isdigit, bound.indices[name])):
            detail = (
                f"'{name}' is an ordered outcome. List {listed(bound.indices[name])} from lowest to highest"
            )
            raise InputError("invalid_indices", f"{detail} in `indices`.", f"/indices/{name}")


def _outcome(program: Checked, spec: StanSpec, bound: Bound) -> str | None:
    if spec.outcome is None:
        scored = Flow.of(program).scored() if scores_rows(program) else None
        return scored[0] if scored and isinstance(bound.values[scored[0]], np.ndarray) else None
    check_names([spec.outcome], [each for each in program.data if not each.declared.parts], "outcome", "data")
    return spec.outcome


def _findings(program: Checked, spec: StanSpec, bound: Bound) -> Iterator[Finding]:
    yield from separate_indices(bound)
    if scores_rows(program) and spec.outcome is None:
        yield _UNKNOWN_OUTCOME


def _resolve(task: Task[StanSpec]) -> Resolved[StanSpec]:
    program, spec = Checked.model_validate(task.program), task.spec
    for name in sorted(spec.labels.keys() - {each.name for each in program.outputs}):
        any_column(task.table, name, "/labels")
    bound = bind(program, spec.data, spec.indices, task.table)
    _check_order(program, spec, bound)
    _check_inits(program, spec, bound)
    draws = task.sampler.chains * task.sampler.draws
    check_room(sum(each.declared.width(bound.values) for each in program.outputs), draws)
    sizes = {name: int(bound.values[name]) for name in sizes_of(program) if name not in spec.data}
    filled = {"data": sizes | spec.data, "indices": bound.indices, "outcome": _outcome(program, spec, bound)}
    spec = spec.model_copy(update=filled)
    variables = [each.name for each in program.outputs if each.name != LOG_LIK or not scores_rows(program)]
    return Resolved(
        spec, variables, list(inputs_of(bound, task.table)), list(_findings(program, spec, bound))
    )


def _run(task: Task[StanSpec]) -> Result:
    program, spec, stopwatch = Checked.model_validate(task.program), task.spec, Stopwatch()
    with stopwatch.stage("data_s"):
        bound = bind(program, spec.data, spec.indices, task.table)
    with stopwatch.stage("compile_s"):
        executable = compiled(program.code, lambda: task.progress("compiling", 0))
    fit = fit_program(
        program,
        executable,
        bound.values,
        spec.options,
        task.sampler,
        lambda stage, fraction: task.progress(stage, _SAMPLED * fraction),
        stopwatch,
    )
    return program_result(
        program,
        spec,
        bound,
        fit,
        list(_findings(program, spec, bound)),
        task.table.height,
        lambda stage, fraction: task.progress(stage, _SAMPLED + (1 - _SAMPLED) * fraction),
        stopwatch,
    )


STAN = Kind(
    name="stan",
    spec=StanSpec,
    resolve=_resolve,
    run=_run,
    routes=("summary", "diagnostics", "draws", "loo", "hypotheses", "predictions", "messages"),
    plots=PLOTS,
    report=program_report,
    outcomes=program_outcomes,
    needs_dataset=False,
)
KINDS = (STAN, GENERATED_QUANTITY)

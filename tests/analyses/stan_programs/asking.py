"""Running a program in this process, as a worker would."""

from functools import cache
from pathlib import Path

import polars as pl

from harness.programs import example_code
from riskfit.analyses.stan_programs.declarations import check_program
from riskfit.analyses.stan_programs.job import STAN
from riskfit.analyses.stan_programs.predictions import GENERATED_QUANTITY, QuantitySpec
from riskfit.analyses.stan_programs.spec import StanSpec
from riskfit.jobs import Parent, Sampler, Task, ignore_progress

AWKWARD = (Path(__file__).parent / "awkward.stan").read_text()
CALM = {
    "mode": 0,
    "y": [1.2, 0.4, 2.2, 1.7],
    "width": 0,
    "settings": [1, [10, 20]],
    "z": [1, 2],
    "limit": "Inf",
}
NO_TABLE = pl.DataFrame()
SMALL = Sampler(seed=1, chains=2, draws=500)

checked = cache(check_program)


def example(name):
    return checked(example_code(name))


def task_of(program, table=NO_TABLE, sampler=SMALL, progress=ignore_progress, **spec):
    spec = StanSpec(program="prog_1", **spec)
    return Task(table, spec, sampler, progress=progress, program=program.model_dump())


def resolved(program, table=NO_TABLE, **spec):
    return STAN.resolve(task_of(program, table, **spec))


def fitted(program, table=NO_TABLE, sampler=SMALL, progress=ignore_progress, **spec):
    model = resolved(program, table, sampler=sampler, **spec).spec.model_dump(mode="json")
    own = {name: value for name, value in model.items() if name != "program"}
    result = STAN.run(task_of(program, table, sampler, progress, **own))
    return Parent("job_1", model, sampler, lambda: table, result)


def predicted(job, table=None, **options):
    spec = QuantitySpec(parent=job.id, **options)
    return GENERATED_QUANTITY.answer(job, job.table() if table is None else table, spec)


def summary_of(job):
    return {each["name"]: each for each in job.results.document("summary")["parameters"]}


def findings_of(job):
    return {each["code"]: each for each in job.results.document("diagnostics")["findings"]}

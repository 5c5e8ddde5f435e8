"""Regressions that are really fitted, in this process."""

from riskfit.analyses import all_kinds
from riskfit.analyses.regression.job import REGRESSION
from riskfit.jobs import Parent, Sampler, Task
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.stored import fit_findings


def run(table, formula=None, family=None, seed=1, **spec):
    """Takes a spec's fields, or a finding's `next_model`."""
    spec, sampler = RegressionSpec(formula=formula, family=family, **spec), Sampler(seed=seed)
    result = REGRESSION.run(Task(table, spec, sampler))
    assert result.failure is None, result.failure
    return Parent("job_1", spec.model_dump(mode="json"), sampler, lambda: table, result)


def ask(job, kind, table=None, **options):
    question = all_kinds()[kind]
    return question.answer(
        job, job.table() if table is None else table, question.spec(parent=job.id, **options)
    )


def effect(job, variable, start=0, end=1, **options):
    return ask(job, "effects", variable=variable, to=end, **{"from": start}, **options)


def faults(job):
    return {each.code: each for each in fit_findings(job.results) if each.severity != "info"}


def draws(job, name):
    return job.results.frame("draws", [name])[name].to_numpy()

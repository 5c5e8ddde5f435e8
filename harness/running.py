"""Regressions that are really fitted, in this process."""

from riskfit.analyses import all_kinds
from riskfit.jobs import Parent, Sampler, Task
from riskfit.posterior.stored import fit_findings


def fitted(table, seed=1, sampler=(), **model):
    """Resolves and runs a regression as the service would, and returns it even if it did not converge."""
    kind, sampler = all_kinds()["regression"], Sampler(seed=seed, **dict(sampler))
    spec = kind.resolve(Task(table, kind.spec(**model), sampler)).spec
    result = kind.run(Task(table, spec, sampler))
    return Parent("job_1", spec.model_dump(mode="json"), sampler, lambda: table, result)


def run(table, formula=None, family=None, **spec):
    """A fit that must converge. Takes a spec's fields, or a finding's `next_model`."""
    job = fitted(table, formula=formula, family=family, **spec)
    assert job.results.failure is None, job.results.failure
    return job


def ask(job, kind, table=None, **options):
    question = all_kinds()[kind]
    return question.answer(
        job, job.table() if table is None else table, question.spec(parent=job.id, **options)
    )


def effect(job, variable, start=0, end=1, **options):
    return ask(job, "effects", variable=variable, to=end, **{"from": start}, **options)


def parameters(job):
    return {each["name"]: each for each in job.results.document("summary")["parameters"]}


def findings(job):
    return {each["code"]: each for each in job.results.document("diagnostics")["findings"]}


def faults(job):
    return {each.code: each for each in fit_findings(job.results) if each.severity != "info"}


def draws(job, name):
    return job.results.frame("draws", [name])[name].to_numpy()

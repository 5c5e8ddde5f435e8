"""Regressions and studies that are really fitted, in this process."""

from riskfit.analyses import all_kinds
from riskfit.jobs import Child, NeedsChildren, Parent, Sampler, Task
from riskfit.posterior.stored import fit_findings


def _ran(name, table, model, sampler, parent=None):
    kind = all_kinds()[model.get("kind", "regression")]
    spec = kind.resolve(Task(table, kind.spec(**model), sampler, parent)).spec
    result = kind.run(Task(table, spec, sampler, parent))
    return Parent(name, spec.model_dump(mode="json"), sampler, lambda: table, result)


def fitted(table, seed=1, sampler=(), **model):
    """Resolves and runs a regression as the service would, and returns it even if it did not converge."""
    return _ran("job_1", table, model, Sampler(seed=seed, **dict(sampler)))


def run(table, formula=None, family=None, **spec):
    """A fit that must converge. Takes a spec's fields, or a finding's `next_model`."""
    job = fitted(table, formula=formula, family=family, **spec)
    assert job.results.failure is None, job.results.failure
    return job


def studied(table, seed=1, sampler=(), **roles):
    """Runs a study and the jobs that it asks for, and returns what it found and the recommended fit."""
    kinds, sampler, children, jobs = all_kinds(), Sampler(seed=seed, **dict(sampler)), [], {}
    spec = kinds["study"].resolve(Task(table, kinds["study"].spec(**roles), sampler)).spec
    while True:
        try:
            found = kinds["study"].run(Task(table, spec, sampler, children=children)).document("study")
        except NeedsChildren as needed:
            for _, model in needed.models:
                job = _ran(f"job_{len(jobs) + 1}", table, model, sampler, jobs.get(model.get("parent")))
                jobs[job.id] = job
                children.append(Child(job.id, model, job.results.failure, job.results))
        else:
            return found, jobs[found["recommended"]]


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

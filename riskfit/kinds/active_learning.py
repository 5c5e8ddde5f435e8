"""Replaying pool-based active learning on a labelled table."""

from riskfit.analyses.classifiers.labelled_table import check_parameters, resolve_split
from riskfit.analyses.classifiers.learning_curve import plan_replay
from riskfit.analyses.classifiers.spec import ActiveLearningSpec
from riskfit.jobs import Kind, Resolved, Result, Task


def resolve(task: Task[ActiveLearningSpec]) -> Resolved[ActiveLearningSpec]:
    check_parameters(task.spec, [task.spec.algorithm])
    spec = resolve_split(task.table, task.spec)
    return Resolved(spec, findings=plan_replay(task.table, spec, task.sampler.seed).findings)


def run(task: Task[ActiveLearningSpec]) -> Result:
    from threadpoolctl import threadpool_limits

    from riskfit.analyses.classifiers.replay import replay

    with threadpool_limits(1):
        return Result({"learning_curve": replay(task).model_dump(mode="json")})


KIND = Kind("active_learning", ActiveLearningSpec, resolve, run, links=("learning-curve", "plots", "report"))

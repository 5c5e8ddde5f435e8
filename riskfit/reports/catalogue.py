"""The report of each job kind."""

from collections.abc import Callable

from riskfit.charts.report import Report
from riskfit.jobs import Parent
from riskfit.reports import changes, classifiers, predictions, questions, regression
from riskfit.reports.study import study

_WRITERS: dict[str, Callable[[Parent], Report]] = {
    "regression": regression.regression,
    "change_point": changes.change_point,
    "before_after": changes.before_after,
    "classifier": classifiers.classifier,
    "active_learning": classifiers.active_learning,
    "cross_validation": questions.cross_validation,
    "prediction": predictions.prediction,
    "queries": predictions.queries,
    "effects": questions.effects,
    "curves": questions.curves,
    "groups": questions.groups,
    "checks": questions.checks,
    "sensitivity": questions.sensitivity,
}


def report_of(job: Parent, recommended: Parent | None = None) -> Report:
    """`recommended` is a study's chosen job, unless that has been deleted."""
    kind = job.model["kind"]
    return study(job, recommended) if kind == "study" else _WRITERS[kind](job)

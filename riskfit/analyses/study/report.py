"""A study's plots, and its report: how it chose a model, and then the report of that model."""

from dataclasses import replace

from riskfit.analyses.regression.fitted import Abridged
from riskfit.analyses.regression.report import regression_report
from riskfit.analyses.regression.sensitivity.question import sensitivity_chart, sensitivity_section
from riskfit.analyses.study.result import Study
from riskfit.charts.chart import Chart, short
from riskfit.charts.figures import fixed
from riskfit.charts.loo import comparison_chart
from riskfit.charts.plot import Plot, PlotOptions, attempted
from riskfit.charts.report import Report, Section, table
from riskfit.jobs import Parent
from riskfit.posterior.stored import fit_findings

_METHODS = {
    "loo": "leaving out each row in turn",
    "k_fold": "10-fold cross-validation",
    "forward": "predicting later periods from earlier ones",
    "blocks": "leaving out blocks of neighbouring areas",
}


def _study(job: Parent) -> Study:
    return Study.model_validate(job.results.document("study"))


def _comparison(job: Parent, options: PlotOptions) -> Chart:
    study = _study(job)
    return comparison_chart(study.comparison, {each.job: each.label for each in study.models})


def _sensitivity(job: Parent, options: PlotOptions) -> Chart:
    return sensitivity_chart(Abridged(_study(job).sensitivity))


_COMPARISON = Plot("comparison", "How the models compare", _comparison)
PLOTS = (_COMPARISON, Plot("sensitivity", "How much the recommended model's priors matter", _sensitivity))


def study_report(job: Parent, recommended: Parent | None = None) -> Report:
    """`recommended` is the chosen model's job, unless that has been deleted."""
    found = _study(job)
    scores = {each.job: each for each in found.comparison.data}
    rows = [
        [
            f"{model.label} (recommended)" if model.job == found.recommended else model.label,
            "Not fitted"
            if model.error
            else ", ".join(each.code.replace("_", " ") for each in model.findings if each.severity != "info"),
            fixed(model.parameters, 0),
            *(fixed(getattr(score, name, None)) for name in ("elpd_diff", "se_diff")),
        ]
        for model in sorted(
            found.models, key=lambda each: -scores[each.job].elpd if each.job in scores else float("inf")
        )
        for score in [scores.get(model.job)]
    ]
    columns = ["Model", "Faults found", "Parameters", "Score minus the highest", "Its standard error"]
    text = (
        f"Each model was scored on rows that it had not seen, by {_METHODS[found.method]}. "
        f"The one to use is the job {found.recommended}."
    )
    if job.model["group"] is not None:
        text += (
            " Complete pooling treats all groups as one, no pooling fits each apart, and partial pooling "
            "lets them differ while drawing small ones towards the rest."
        )
    choice = Section(
        "Choosing the model", [text, *attempted(_COMPARISON, job), table(columns, rows, len(rows), 2)]
    )
    title = f"A study of {short(job.model['outcome'])}"
    if recommended is None:
        answer = [
            found.verdict,
            "That model's job has been deleted, so its estimates are not in this report.",
        ]
        return Report(
            title, answer, [choice, sensitivity_section(Abridged(found.sensitivity))], found.findings
        )
    is_rescored = any(each.cross_validation for each in found.models if each.job == found.recommended)
    chosen = regression_report(recommended, is_rescored and scores[found.recommended].reliable)
    of_fit = fit_findings(recommended.results)
    return replace(
        chosen,
        title=title,
        answer=[*chosen.answer, found.verdict],
        evidence=[choice, *chosen.evidence],
        findings=[*found.findings, *(each for each in chosen.findings if each not in of_fit)],
        limits=[
            *chosen.limits,
            "The intervals do not allow for the model's having been chosen on the same data.",
        ],
    )

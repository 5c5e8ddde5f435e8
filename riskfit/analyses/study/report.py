"""A study's plots, and its report: how it chose a model, and then the report of that model."""

from dataclasses import replace
from itertools import chain

from riskfit.analyses.regression.effects.question import change_words, effect_sentences
from riskfit.analyses.regression.fitted import Abridged
from riskfit.analyses.regression.outcome import outcome_name, outcome_of, usual_risk_by
from riskfit.analyses.regression.report import Asked, regression_report
from riskfit.analyses.regression.sensitivity.question import sensitivity_chart, sensitivity_section
from riskfit.analyses.regression.units import readable, scale_for, scale_of, scaled_label
from riskfit.analyses.study.choice import FOLDS
from riskfit.analyses.study.result import Study
from riskfit.charts.chart import Chart
from riskfit.charts.figures import fixed, spread, times, value_names
from riskfit.charts.labels import called
from riskfit.charts.loo import comparison_chart
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.charts.report import Method, Report, Section, Table, table
from riskfit.jobs import Parent
from riskfit.model.design import stored_design
from riskfit.posterior.estimates import Estimate
from riskfit.posterior.stored import fit_findings
from riskfit.wording import capitalised

_METHODS = {
    "loo": "leaving out each row in turn",
    "k_fold": f"{FOLDS}-fold cross-validation",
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


def _compounded(ratio: Estimate, power: int) -> Estimate:
    median, lower, upper = (each and each**power - 1 for each in (ratio.median, ratio.lower, ratio.upper))
    return Estimate(mean=None, sd=None, median=median, lower=lower, upper=upper)


def _trend(found: Study, time: str | None, model: Parent) -> tuple[list[str], list[Table]]:
    """A share changes by points and a rate by a percentage, each decade where there are several."""
    if not (time and (trend := found.trend)):
        return [], []
    design = stored_design(model.results)
    outcome = scaled_label(outcome_of(design, None, risk_by=usual_risk_by(design)).label, scale_of(model))
    seen = next((each for each in design.inputs if each.name == time and each.minimum is not None), None)
    first, last = value_names(seen.minimum, seen.maximum) if seen else ("", "")
    stretch = {"1 year": "each year", "1 unit": f"for each unit of {called(time)}"}
    steps = {stretch.get(trend.over, f"over {trend.over}"): 1}
    if trend.over == "1 year" and (first[:4] + last[:4]).isdigit() and int(last[:4]) - int(first[:4]) >= 20:
        steps = {"each decade": 10} | steps
    is_risk, name = outcome.is_risk, outcome_name(outcome, design)
    ratio = None if is_risk else trend.ratio
    changes = {
        over: _compounded(ratio, count) if ratio else times(trend.difference, count)
        for over, count in steps.items()
    }
    over, change = next(iter(changes.items()))
    words = change_words(change, is_risk, is_relative=bool(ratio))
    course = {"higher": "risen", "lower": "fallen", "between": "not clearly changed"}[words.split()[0]]
    sentence = (
        f"{f'From {first} to {last}' if seen else 'Over time'}, the {name} has {course}: {words} {over}"
        f"{', with all else equal' if len(found.effects) > 1 else ''}."
    )
    rows = [
        [capitalised(over), spread(change, is_risk or bool(ratio), "" if is_risk else "%")]
        for over, change in changes.items()
    ]
    return [sentence], [table(["Trend", "Change, in points" if is_risk else "Change"], rows, len(rows))]


def _choice_section(job: Parent, found: Study) -> Section:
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
    return Method("Choosing the model", [found.verdict, text, table(columns, rows, len(rows), 2)])


def study_report(job: Parent, recommended: Parent | None = None) -> Report:
    """`recommended` is the chosen model's job, unless that has been deleted."""
    found, time = _study(job), job.model["time"]
    title, choice = f"A study of {called(job.model['outcome'])}", _choice_section(job, found)
    sensitivity = sensitivity_section(found.sensitivity)
    if recommended is None:
        scale = next((scale_for(each.outcome, each.observed.value) for each in found.averages), 1)
        answer = [
            "The model that this study chose has been deleted, so only its effects are left.",
            *effect_sentences(
                [readable(each, scale) for each in found.effects], None, job.model["predictors"]
            ),
        ]
        return Report(title, answer, [choice, sensitivity], found.findings)
    is_rescored = any(each.cross_validation for each in found.models if each.job == found.recommended)
    is_sound = any(each.reliable for each in found.comparison.data if each.job == found.recommended)
    trend = _trend(found, time, recommended)
    first = job.model.get("answer_first", "time")
    asked = Asked(time, *trend, job.model["predictors"], found.effects, is_rescored and is_sound, first)
    chosen, of_fit = regression_report(recommended, asked), fit_findings(recommended.results)
    return replace(
        chosen,
        title=title,
        evidence=chain([choice], chosen.evidence, [sensitivity]),
        findings=[*found.findings, *(each for each in chosen.findings if each not in of_fit)],
        limits=[
            *chosen.limits,
            "The intervals do not allow for the model's having been chosen on the same data.",
        ],
    )

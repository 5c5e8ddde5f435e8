"""What a study found, in figures and in plain words."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from riskfit.analyses.regression.effects.averages import BandAverage, averages
from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.outcome import outcome_name
from riskfit.analyses.regression.overview import main_effects, top_level_classes
from riskfit.analyses.regression.sensitivity.assessment import sensitivity
from riskfit.analyses.regression.sensitivity.result import Sensitivity
from riskfit.analyses.study.choice import FOLDS, Choice, Method, leader, unbeaten
from riskfit.analyses.study.fits import Candidate, ScoredFit
from riskfit.analyses.study.plan import Pooling, Structure
from riskfit.analyses.study.search import SearchHistory
from riskfit.analyses.study.spec import StudySpec
from riskfit.analyses.study.trend import StudyTrend, study_trend
from riskfit.findings import Finding, gravest_first
from riskfit.jobs import Child, Failure, Parent
from riskfit.model.design import stored_design
from riskfit.model.families import FamilyName
from riskfit.posterior.chunks import meanwhile
from riskfit.posterior.comparison import Comparison, compare_scores, lead_of
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record
from riskfit.wording import listed


class StudyModel(Record):
    job: str = Field(description="The job that fitted it.")
    label: str = Field(description="A short name for it, in words.")
    formula: str = Field(description="Its formula, as a regression takes it.")
    parameter_formulas: dict[str, str] = Field(
        default_factory=dict, description="Its formulas for other parameters than the mean."
    )
    family: FamilyName = Field(description="Its family, as a regression takes it.")
    parameters: int | None = Field(description="Group effects aside. The fewer, the simpler.")
    cross_validation: str | None = Field(description="The job that gave its score, where it needed one.")
    error: Failure | None = Field(description="Why it could not be fitted.")
    findings: list[Finding] = Field(description="What was found about this model.")


class Study(Record):
    recommended: str = Field(description="The job to read, and to predict from.")
    verdict: str = Field(description="The answer in plain words.")
    effects: list[Effects] = Field([], description="Of each predictor, from the recommended model.")
    trend: StudyTrend | None = Field(None, description="With `time`: the underlying change over one year.")
    reproduces_data: bool | None = Field(
        None, description="Whether that model gives back the data's total and its means by each predictor."
    )
    averages: list[BandAverage] = Field([], description="The data's own figures, beside the model's.")
    models: list[StudyModel] = Field(description="In the order that they were fitted.")
    method: Method = Field(description="All but `loo` score only the models still in contention.")
    comparison: Comparison = Field(description="How well each model predicts.")
    sensitivity: Sensitivity = Field(description="Of the recommended model, group effects aside.")
    findings: list[Finding] = Field(description="The recommended model's and the study's own, gravest first.")


def _own_figures(averages: Sequence[BandAverage]) -> str:
    """States the data's own averages, for a study in which no model reproduced them."""

    def both(each: BandAverage) -> str:
        form = ".1%" if each.outcome.is_risk else ",.4g"
        return f"{each.observed.value:{form}}, where the model says {each.modelled.median or 0:{form}}"

    overall, *parts = averages
    per = {"trial": " per trial", "exposure": " per unit of exposure", "row": ""}[overall.outcome.per]
    name = f"average of {listed([overall.outcome.response])}{per}"
    name = name if overall.outcome.risk_by is None else outcome_name(overall.outcome)
    text = f"In the data, the {name} is {both(overall)}."
    if parts:
        worst = max(
            parts,
            key=lambda each: abs(each.observed.value - (each.modelled.median or 0)) * each.observations**0.5,
        )
        text += f" With {listed([str(worst.column)])} at {worst.band} it is {both(worst)}."
    return f"{text} No sound model reproduced the data's averages, so rely on the data's own, in `averages`."


def _reasons(choice: Choice, fits: Sequence[ScoredFit]) -> Iterator[str]:
    chosen, best = choice.chosen, leader(choice.compared)
    yield f"The recommended model is the {chosen.candidate.label}."
    if chosen.candidate.cures:
        yield "The checks of plainer models led to it."
    if equals := [fit for fit in unbeaten(choice.compared) if fit is not chosen]:
        alike = f"{len(equals) + 1} that the data cannot tell apart"
        simpler = [fit for fit in equals if fit.parameters < chosen.parameters]
        lacked = {name for fit in simpler for name in fit.missing_slopes}
        if kept := [name for name in chosen.candidate.structure.slopes if name in lacked]:
            yield (
                f"It is one of {alike} by their predictions. There is some sign that groups differ in the "
                f"effect of {listed(kept)}, and a model without that would be too sure of the typical effect."
            )
        elif simpler:
            yield f"It is one of {alike}, and the checks found more faults in each that is simpler."
        else:
            yield f"It is the simplest of {alike}."
        if best is not chosen:
            lead, se = lead_of(best.score, chosen.score)
            yield (
                f"The best score among them, that of the {best.candidate.label}, is only {lead:,.1f} higher "
                f"with a standard error of {se:,.1f}."
            )
    elif others := [fit for fit in choice.compared if fit is not chosen]:
        lead, se = lead_of(chosen.score, leader(others).score)
        unseen = {"forward": "later periods", "blocks": "blocks of areas"}.get(choice.method, "unseen rows")
        yield (
            f"In predicting {unseen} it leads the {leader(others).candidate.label} by {lead:,.1f} with a "
            f"standard error of {se:,.1f}."
        )
    elif len(fits) == 1:
        yield "It was the only one to choose from."
    pooled = [fit for fit in fits if fit.candidate.structure.pooling > chosen.candidate.structure.pooling]
    if any(fit.candidate.structure.pooling == Pooling.COMPLETE for fit in pooled):
        yield "It keeps the groups whatever the scores say, since a model without them would be too sure."


def _own_findings(choice: Choice, unscored: Sequence[Candidate]) -> Iterator[Finding]:
    if unscored:
        # A model that was only there to compare with is no loss.
        is_loss = any(each.parent or each.structure == Structure(Pooling.PARTIAL) for each in unscored)
        yield Finding(
            code="models_failed",
            severity="warning" if is_loss else "info",
            detail="These models gave no usable fit, and so took no part: "
            f"{listed(each.label for each in unscored)}.",
            advice="Each one's `error` says why. One of them might have suited the data better.",
        )
    if not choice.is_sound:
        yield Finding(
            code="uncertain_choice",
            severity="warning",
            detail="The choice rests on scores that some very influential rows leave in doubt, even after "
            "cross-validation.",
            advice=f"Look for faulty rows, or cross-validate the leading models with {FOLDS} folds and a "
            "larger `max_refits`.",
        )


def _model(candidate: Candidate, job: Child, fit: ScoredFit | None) -> StudyModel:
    no_score = Failure(code="no_loo", detail="It gives some observation no chance at all.")
    return StudyModel(
        job=job.id,
        label=candidate.label,
        formula=candidate.model["formula"],
        parameter_formulas=candidate.model.get("parameter_formulas", {}),
        family=candidate.model["family"],
        parameters=fit.parameters if fit else None,
        cross_validation=fit.scored_by.id if fit and fit.scored_by else None,
        error=None if fit else job.error or no_score,
        findings=[] if job.error else fit_findings(job.results),
    )


def study_record(
    search: SearchHistory, choice: Choice, recommended: Parent, spec: StudySpec, known: Sequence[Finding]
) -> Study:
    """`known` holds the findings about the data and the plan."""
    sizes = [name for name in (spec.trials, spec.exposure) if name is not None]
    by_job = {fit.job.id: fit for fit in (*search.fits, *choice.compared)}
    unscored = [candidate for candidate, job in search.tried if job.id not in by_job]
    stored = recommended.results
    with meanwhile(lambda: main_effects(recommended).answer) as of_predictors:
        own = averages(recommended, sizes)
        to_priors = sensitivity(stored, recommended.table(), top_level_classes(stored_design(stored)))
        trend = None if spec.time is None else study_trend(recommended, spec.time)
        effects = of_predictors()
    # Cross-validation may have settled the doubts about its score.
    is_settled = choice.chosen.score.loo.reliable
    findings = [each for each in fit_findings(stored) if not (is_settled and each.code == "high_pareto_k")]
    findings += [each for each in known if each.code not in {one.code for one in findings}]
    opening = [] if choice.chosen.reproduces_means else [_own_figures(own)]
    return Study(
        recommended=recommended.id,
        verdict=" ".join([*opening, *_reasons(choice, search.fits)]),
        effects=effects,
        trend=trend,
        reproduces_data=choice.chosen.reproduces_means,
        averages=own,
        models=[_model(candidate, job, by_job.get(job.id)) for candidate, job in search.tried],
        method=choice.method,
        comparison=compare_scores(
            [fit.score for fit in (by_job.values() if choice.method == "loo" else choice.compared)]
        ),
        sensitivity=to_priors,
        findings=gravest_first([*findings, *_own_findings(choice, unscored)]),
    )

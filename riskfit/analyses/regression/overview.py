"""The standard answers that go into a regression's plots and report. Their cost is bounded for any fit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

from riskfit.analyses.regression.checks.assessment import run_checks
from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.effects.comparisons import contrasts_of, disagreement, splits
from riskfit.analyses.regression.effects.effects import (
    EffectOptions,
    EffectPlan,
    Effects,
    all_effects,
    effects_work,
    plan_contrast,
)
from riskfit.analyses.regression.effects.predictors import predictors
from riskfit.analyses.regression.effects.scenario import Scenario, scenario
from riskfit.analyses.regression.fitted import (
    MOST_ROWS,
    MOST_WORK,
    Abridged,
    FittedModel,
    affordable,
    cached,
    few_rows,
    fitted_to,
    share_of_draws,
)
from riskfit.analyses.regression.groups.league import groups, groups_work, plan_groups
from riskfit.analyses.regression.groups.table import GroupOptions, Groups
from riskfit.analyses.regression.outcome import usual_risk_by
from riskfit.analyses.regression.sensitivity.assessment import sensitivity, sensitivity_cells
from riskfit.analyses.regression.sensitivity.result import Sensitivity
from riskfit.analyses.regression.units import readable, scale_of
from riskfit.charts.caveats import plain_sentences
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.layout import POOLED_CLASSES
from riskfit.wording import listed

MOST_CONTRASTS = 24
_MOST_CONTRASTS_EACH = 6
# A contrast is refused where, for one, it needs a combination that was never observed.
_MOST_TRIES = 5


def league(job: Parent, group: str) -> Abridged[Groups]:
    """Gives the league table with its rates scaled to be read."""

    def work_out() -> Abridged[Groups]:
        plan = plan_groups(fitted_to(job.results, job.table()), GroupOptions(group=group))
        fitted = affordable(plan.fitted, groups_work(plan))
        found = groups(replace(plan, fitted=fitted.answer, is_brief=True))
        return Abridged(readable(found, scale_of(job)), fitted.notes)

    return cached(job, f"group {group}", work_out)


def checks(job: Parent) -> Abridged[Checks]:
    def work_out() -> Abridged[Checks]:
        rows = few_rows(job.table().height, job.sampler.seed)
        return Abridged(run_checks(job.results, job.table(), None, job.sampler.seed, rows.answer), rows.notes)

    return cached(job, "checks", work_out)


def top_level_classes(design: Design) -> list[str]:
    return sorted(set(design.layout.classes().values()) - set(POOLED_CLASSES))


def prior_sensitivity(job: Parent) -> Abridged[Sensitivity]:
    def work_out() -> Abridged[Sensitivity]:
        classes, table = top_level_classes(stored_design(job.results)), job.table()
        share = MOST_WORK / 12 / max(sensitivity_cells(job.results, table, classes), 1)
        # With fewer, chance alone takes a sensitivity past the threshold.
        stored = share_of_draws(job.results, share, 2000)
        return Abridged(sensitivity(stored.answer, table, classes), stored.notes)

    return cached(job, "sensitivity", work_out)


def _main_plans(fitted: FittedModel) -> tuple[list[EffectPlan], list[str]]:
    """Plans a contrast for every predictor, then more while there is room. It also says what it left out."""
    waiting = {each.name: contrasts_of(fitted, each) for each in predictors(fitted.design)}
    plans: dict[str, list[EffectPlan]] = {name: [] for name in waiting}
    refusals, count = dict[str, str](), 0
    scenarios: dict[str, Scenario] = {}
    for turn, (name, contrasts) in product(range(_MOST_CONTRASTS_EACH), waiting.items()):
        for _ in range(_MOST_TRIES):
            if not contrasts or (turn and (count >= MOST_CONTRASTS or not plans[name])):
                break
            start, end = contrasts.pop(0)
            options = EffectOptions.model_validate(
                {"variable": name, "from": start, "to": end, "risk_by": usual_risk_by(fitted.design)}
            )
            try:
                scenarios[name] = scenarios.get(name) or scenario(fitted, options)
                plans[name].append(plan_contrast(scenarios[name], options))
            except InputError as error:
                refusals.setdefault(name, plain_sentences(error.detail))
            else:
                count += 1
                break
    omissions = [
        f"{'Not every effect' if found else 'No effect'} of '{name}' can be given. "
        + refusals.get(name, "The data hold no two values of it that can be compared.")
        for name, found in plans.items()
        if name in refusals or not found
    ]
    if untried := {name: len(contrasts) for name, contrasts in waiting.items() if contrasts and plans[name]}:
        omissions.append(
            f"Not every comparison of {listed(untried)} is given. Those left out ({sum(untried.values()):,}) "
            "may matter too, and can be asked for one at a time."
        )
    return [plan for found in plans.values() for plan in sorted(found, key=_place)], omissions


def _place(plan: EffectPlan) -> int:
    """Returns the position of a contrast's level among its factor's, and zero for a number."""
    levels, end = plan.scenario.variable.levels or [], str(plan.options.to)
    return levels.index(end) if end in levels else 0


def main_effects(job: Parent, known: Sequence[Effects] = ()) -> Abridged[list[Effects]]:
    """Gives each predictor's effect, with subgroups in `data` where an interaction makes them differ.

    Those in `known`, which a study has stored, are not worked out again.
    """

    def work_out() -> Abridged[list[Effects]]:
        count = max(len(predictors(stored_design(job.results))), MOST_CONTRASTS)
        table = few_rows((whole := job.table()).height, job.sampler.seed, MOST_ROWS * MOST_CONTRASTS // count)
        fitted = fitted_to(job.results, whole, table.answer)
        plans, omissions = _main_plans(fitted)
        versions = [splits(plan) or [plan] for plan in plans]
        fewer = affordable(fitted, sum(effects_work(plan) for each in versions for plan in each))
        found, stored = [], {(each.variable, each.from_, each.to): each for each in known}
        given = [stored.get((plan.options.variable, plan.options.from_, plan.options.to)) for plan in plans]
        wanted = [plan for each, effect in zip(versions, given, strict=True) if not effect for plan in each]
        worked_out = iter(all_effects(fewer.answer, wanted))
        for each, effect in zip(versions, given, strict=True):
            if effect:
                found.append(effect)
                continue
            answers = islice(worked_out, len(each))
            best = max(answers, key=lambda answer: disagreement(answer.data))
            found.append(best if disagreement(best.data) else best.model_copy(update={"data": []}))
        return Abridged(found, [*table.notes, *fewer.notes, *omissions], " ".join(omissions) or None)

    return cached(job, "effects", work_out)

"""A league table: each level of a group against an average one with the same rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.average_level import anonymous_rows, average_sums
from riskfit.analyses.regression.groups.icc import icc
from riskfit.analyses.regression.groups.outliers import Outliers, outliers, same_group
from riskfit.analyses.regression.groups.table import (
    GroupLevel,
    GroupName,
    GroupNames,
    GroupOptions,
    Groups,
    RankBy,
    Verdict,
)
from riskfit.analyses.regression.outcome import Outcome, outcome_of
from riskfit.analyses.regression.sums import Sum, plan_sum, sums, work_of
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.model.design import Design
from riskfit.posterior.chunks import chunks
from riskfit.posterior.contrasts import quotient
from riskfit.posterior.estimates import Interval, estimate, estimates
from riskfit.posterior.stored import fit_findings, stored_draws

# Levels × draws. Ranks need every level's draws at once.
MOST_RANKED_VALUES = 50_000_000

_ABOVE_ONE = Finding(
    code="standardised_above_one",
    severity="warning",
    detail="Some levels' `estimate` reaches above 1. It is a ratio times the overall rate, and their rows "
    "are at much lower risk than the rest.",
    advice="For those levels read `standardised_ratio`, or `predicted` against `expected`.",
)


@dataclass(frozen=True)
class GroupPlan:
    fitted: FittedModel
    options: GroupOptions
    outcome: Outcome
    names: set[str]  # `a:b` in one term and `b:a` in another are one group
    levels: tuple[str, ...]
    member: Ints
    predicted: Sum
    expected: Sum
    # The verdicts read every draw even where `fitted` is thinned, so that they are the same everywhere.
    read: DrawReader


def group_names(design: Design) -> GroupNames:
    counts = {each.name: len(each.levels) for recipe in design.recipes for each in recipe.groupings}
    return GroupNames(data=[GroupName(group=name, levels=count) for name, count in counts.items()])


def _rank_by(options: GroupOptions, has_ratio: bool) -> RankBy:
    if options.rank_by == "ratio" and not has_ratio:
        detail = "This outcome can be negative, so it has no ratio to rank by. Rank by excess."
        raise InputError("bad_option", detail, "/rank_by")
    return options.rank_by or ("ratio" if has_ratio else "excess")


def plan_groups(fitted: FittedModel, options: GroupOptions) -> GroupPlan:
    design, seen = fitted.design, fitted.observations
    terms = {
        term.name: (term, each.level)
        for recipe, columns in zip(design.recipes, seen.matrices.predictors, strict=True)
        for term, each in zip(recipe.groupings, columns.groups, strict=True)
    }
    if options.group not in terms:
        hint = suggestion(options.group, terms) or " It has none: fit it with a term such as (1 | site)."
        raise InputError("unknown_group", f"The model has no group '{options.group[:80]}'.{hint}", "/group")
    term, member = terms[options.group]
    if len(term.levels) * fitted.draws > MOST_RANKED_VALUES:
        detail = (
            f"Ranking {len(term.levels):,} levels in {fitted.draws:,} draws passes the limit of "
            f"{MOST_RANKED_VALUES:,} values. Fit with fewer draws, or use /predictions with `by`."
        )
        raise InputError("answer_too_large", detail, "/group")
    names = same_group(design, options.group)
    outcome = outcome_of(design, options.event)
    _rank_by(options, outcome.measure(seen.response) != "real")
    predicted, expected = (
        plan_sum(outcome, matrices, seen.weights, member, len(term.levels))
        for matrices in (seen.matrices, anonymous_rows(fitted, names))
    )
    read = stored_draws(fitted.stored)
    return GroupPlan(fitted, options, outcome, names, term.levels, member, predicted, expected, read)


def plan_outliers(plan: GroupPlan) -> Outliers:
    return outliers(plan.fitted.design, plan.fitted.observations, plan.options.group, plan.read)


def verdicts(plan: GroupPlan, found: Outliers) -> list[Verdict | None]:
    """Marks each outlier as high or low in its outcome, even where the model's scale is reversed."""
    outcome = plan.outcome
    is_reversed = bool(outcome.logarithm and outcome.logarithm.slope < 0)
    if outcome.event:
        # The event may be the lowest levels of an ordered response.
        is_reversed = bool(np.mean(outcome.event) < len(plan.fitted.design.layout.thresholds) / 2)
    return [
        ("high" if is_high != is_reversed else "low") if is_outlier else None
        for is_outlier, is_high in zip(found.is_outlier, found.is_high, strict=True)
    ]


def groups_work(plan: GroupPlan) -> int:
    return sum(work_of(plan.fitted, plan.outcome, each, 5) for each in (plan.predicted, plan.expected))


def _ranks(scores: Floats) -> Floats:
    """Replaces levels × draws by ranks. 1 is the highest, and ties share the average of their places."""
    for draw in scores.T:
        _, position, counts = np.unique(-draw, return_inverse=True, return_counts=True)
        draw[:] = (np.cumsum(counts) - (counts - 1) / 2)[position]
    return scores


def _figures(
    predicted: Floats, expected: Floats, others: dict[str, Floats], overall: float, interval: Interval
) -> list[dict[str, Any]]:
    """Returns each level's fields from levels × draws. Without a ratio, `estimate` uses the difference."""
    ratio = others.get("standardised_ratio")
    adjusted = overall + predicted - expected if ratio is None else overall * ratio
    quantities = {"predicted": predicted, "expected": expected, "estimate": adjusted, **others}
    found = {name: estimates(draws, interval) for name, draws in quantities.items()}
    above = (predicted > expected).mean(axis=1)
    return [{name: found[name][at] for name in found} | {"p_above_average": p} for at, p in enumerate(above)]


@np.errstate(all="ignore")
def groups(plan: GroupPlan) -> Groups:
    fitted, outcome, options, sizes = plan.fitted, plan.outcome, plan.options, plan.predicted.sizes
    seen, ranked = fitted.observations, np.flatnonzero(sizes)
    expected = average_sums(fitted, outcome, plan.expected.as_averages(), plan.names)[ranked]
    predicted = next(sums(fitted, outcome, [plan.predicted.as_averages()], 1))[ranked]
    observed = np.bincount(plan.member, seen.weights * outcome.observed(seen.response), len(sizes))
    overall = float(observed.sum() / sizes.sum())
    has_ratio = outcome.measure(seen.response, predicted, expected) != "real"
    rank_by = _rank_by(options, has_ratio)
    # A sum of measurements, such as reaction times, means nothing.
    units = (np.ones_like(sizes) if outcome.family.support == "real" else sizes)[ranked, None]
    ranks = _ranks(quotient(predicted, expected) if rank_by == "ratio" else (predicted - expected) * units)

    figures: dict[int, dict[str, Any]] = {}
    for part in chunks(len(ranked), fitted.draws):
        others = {"excess": (predicted[part] - expected[part]) * units[part], "rank": ranks[part]}
        if has_ratio:
            others["standardised_ratio"] = quotient(predicted[part], expected[part])
        found = _figures(predicted[part], expected[part], others, overall, options)
        for at, fields in zip(ranked[part].tolist(), found, strict=True):
            figures[at] = fields | {"raw": observed[at] / sizes[at]}

    if not fitted.design.spec.prior_only:
        tested = plan_outliers(plan)
        sides = verdicts(plan, tested)
        for at in np.flatnonzero(np.isfinite(tested.p)).tolist():
            figures[at].update(outlier=sides[at], p_outlier=tested.p[at])

    rows, share = np.bincount(plan.member, minlength=len(sizes)), icc(fitted, plan.names)
    passes_one = outcome.label.is_risk and any((each["estimate"].upper or 0) > 1 for each in figures.values())
    return Groups(
        group=options.group,
        outcome=outcome.label,
        overall=overall,
        rank_by=rank_by,
        icc=None if share.draws is None else estimate(share.draws, options),
        icc_scale=share.scale,
        icc_detail=share.detail,
        data=[
            GroupLevel(
                level=name, rows=rows[at], size=sizes[at], observed=observed[at], **figures.get(at, {})
            )
            for at, name in enumerate(plan.levels)
        ],
        findings=[*fit_findings(fitted.stored), *([_ABOVE_ONE] if passes_one else [])],
    )

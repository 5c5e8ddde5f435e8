"""A league table: each level of a group against an average one with the same rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import in_threads
from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.areas import (
    AreaGroup,
    area_group,
    spatial_groups,
    with_every_area,
)
from riskfit.analyses.regression.groups.average_level import anonymous_rows
from riskfit.analyses.regression.groups.comparison import compared
from riskfit.analyses.regression.groups.icc import icc
from riskfit.analyses.regression.groups.level_sums import level_sums
from riskfit.analyses.regression.groups.outliers import Outliers, imputed_outliers, outliers, same_group
from riskfit.analyses.regression.groups.ranks import (
    MOST_FEW,
    Scoreboard,
    check_room_for_ranks,
    level_blocks,
    ranks_of_few,
    scoreboard,
)
from riskfit.analyses.regression.groups.table import (
    ENDS_LISTED,
    LONGEST_LISTED,
    GroupName,
    GroupNames,
    GroupOptions,
    Groups,
    RankBy,
    Verdict,
    levels_from,
)
from riskfit.analyses.regression.outcome import Outcome, outcome_of, usual_risk_by
from riskfit.analyses.regression.sums import Sum, expected_sums, plan_fitted_sum, plan_sum, work_of
from riskfit.arrays import Floats, Ints, Singles
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.listing import Columns, frame_of
from riskfit.model.censoring.follow_up import shares_by
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Matrices
from riskfit.model.rows import Rows
from riskfit.posterior.chunks import chunks, portion
from riskfit.posterior.contrasts import Measure
from riskfit.posterior.estimates import (
    Interval,
    estimate,
    estimate_columns,
    estimate_figures,
)
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws

NO_VERDICTS = Finding(
    code="no_outlier_test",
    severity="info",
    detail="No level is tested as an outlier, since that test takes each level's rows to be all of its cases "
    "and a survey has only a sample of them.",
    advice="Read `standardised_ratio` and `p_above_average`, which allow for the design.",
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
    areas: AreaGroup | None = None  # where the levels are those of a spatial term
    # So that what no plot or report shows may be left out: `expected`, `excess` and most levels' ranks.
    is_brief: bool = False


def group_names(design: Design) -> GroupNames:
    counts = {each.name: len(each.levels) for recipe in design.recipes for each in recipe.groupings}
    counts |= {name: len(areas.areas) for name, areas in spatial_groups(design).items()}
    return GroupNames(data=[GroupName(group=name, levels=count) for name, count in counts.items()])


def _rank_by(options: GroupOptions, has_ratio: bool) -> RankBy:
    if options.rank_by == "ratio" and not has_ratio:
        detail = "This outcome can be negative, so it has no ratio to rank by. Rank by excess."
        raise InputError("bad_option", detail, "/rank_by")
    return options.rank_by or ("ratio" if has_ratio else "excess")


def _plan_anonymous_sum(rows: Averaged, names: set[str]) -> Sum:
    """Plans the sums of these rows without what tells the group's levels apart."""
    fitted = rows.fitted

    def without_level(other: Rows) -> Matrices:
        observations = observe(fitted.design, other.table)
        return anonymous_rows(replace(fitted, table=other.table, observations=observations), names)

    return plan_fitted_sum(replace(rows, encode=without_level, without=names), anonymous_rows(fitted, names))


def plan_groups(fitted: FittedModel, options: GroupOptions) -> GroupPlan:
    if areas := area_group(fitted, options.group):
        fitted, options = areas.fitted, options.model_copy(update={"group": areas.name})
    design, seen = fitted.design, fitted.observations
    terms = {
        term.name: (term, each.level)
        for recipe, columns in zip(design.recipes, seen.matrices.predictors, strict=True)
        for term, each in zip(recipe.groupings, columns.groups, strict=True)
    }
    if options.group not in terms:
        known = [each.group for each in group_names(design).data]
        hint = suggestion(options.group, known) or " It has none: fit it with a term such as (1 | site)."
        raise InputError("unknown_group", f"The model has no group '{options.group[:80]}'.{hint}", "/group")
    term, member = terms[options.group]
    check_room_for_ranks(len(term.levels), fitted.draws, "/group")
    names = same_group(design, options.group)
    risk_by = usual_risk_by(design) if options.risk_by is None else options.risk_by
    outcome = outcome_of(design, options.event, risk_by=risk_by)
    _rank_by(options, outcome.measure(seen.response) != "real")
    if fitted.imputations and (gappy := set(term.columns) & set(fitted.imputations.values)):
        detail = f"Some rows' '{gappy.pop()}' was imputed, so no level's own rows are known."
        raise InputError(
            "imputed_group", f'{detail} Fit again with missing set to "level" or "drop".', "/group"
        )
    rows = Averaged(fitted, outcome, seen.rows, seen.weights, member, len(term.levels))
    predicted, expected = plan_fitted_sum(rows, seen.matrices), _plan_anonymous_sum(rows, names)
    return GroupPlan(fitted, options, outcome, names, term.levels, member, predicted, expected, areas)


def plan_outliers(plan: GroupPlan) -> Outliers:
    """The verdicts read every draw even where the plan has fewer, so that they are the same everywhere."""
    fitted, group = plan.fitted, plan.options.group

    def build() -> tuple[Outliers, int]:
        read = fitted.read if fitted.draws == draw_count(fitted.stored) else stored_draws(fitted.stored)
        if imputations := fitted.imputations:
            found = imputed_outliers(fitted.design, fitted.table, imputations, group, read)
        else:
            found = outliers(fitted.design, fitted.observations, group, read)
        return found, sum(each.nbytes for pair in found.shifts.values() for each in pair) + 4 * found.p.nbytes

    return fitted.stored.remember(f"outliers of {group}", build)


def verdicts(plan: GroupPlan, found: Outliers) -> list[Verdict | None]:
    """Marks each outlier as high or low in its outcome, even where the model's scale is reversed."""
    outcome = plan.outcome
    is_reversed = bool(outcome.logarithm and outcome.logarithm.slope < 0) or outcome.label.risk_by is not None
    if outcome.event:
        # The event may be the lowest levels of an ordered response.
        is_reversed = bool(np.mean(outcome.event) < len(plan.fitted.design.layout.thresholds) / 2)
    return [
        ("high" if is_high != is_reversed else "low") if is_outlier else None
        for is_outlier, is_high in zip(found.is_outlier, found.is_high, strict=True)
    ]


def groups_work(plan: GroupPlan) -> int:
    return sum(work_of(plan.fitted, plan.outcome, each, 5) for each in (plan.predicted, plan.expected))


class _NoRatio(Exception):
    """An average turned out not to be above zero."""


def _rank_figures(board: Scoreboard, blocks: list[slice], few: Ints | None, interval: Interval) -> Floats:
    """Given a `few` levels, it may leave the others' figures as NaN."""

    def summarised(ranks: Singles) -> Floats:
        parts = in_threads(lambda part: estimate_figures(ranks[part], interval), chunks(*ranks.shape))
        return np.concatenate(list(parts))

    if few is None or len(few) > MOST_FEW:
        board.rank()
        return np.concatenate([summarised(board.read(block)) for block in blocks])
    found = summarised(ranks_of_few(board, blocks, few))
    figures = np.full((blocks[-1].stop, found.shape[1]), np.nan)
    figures[few] = found
    return figures


def _listed(estimates: Floats, ranked: Ints, tested: Outliers | None) -> Ints:
    """The positions of the levels that a report may list, whichever way it breaks ties."""
    medians = estimate_columns(estimates)["median"]
    ordered = np.sort(medians[np.isfinite(medians)])
    if len(ordered) <= LONGEST_LISTED:
        return np.arange(len(medians))
    is_between = (ordered[ENDS_LISTED - 1] < medians) & (medians < ordered[-ENDS_LISTED])
    return np.flatnonzero(~is_between | (tested.is_outlier[ranked] if tested else False))


def _ranked_columns(
    plan: GroupPlan, ranked: Ints, overall: float, measure: Measure
) -> tuple[Columns, Outliers | None]:
    """Works the levels out a block at a time."""
    fitted, outcome, options, has_ratio = plan.fitted, plan.outcome, plan.options, measure != "real"
    own, average = plan.predicted.as_averages(), plan.expected.as_averages()
    sums_of = level_sums(fitted, outcome, own, average, plan.names)
    # A sum of measurements, such as reaction times, means nothing.
    units = (np.ones_like(own.sizes) if outcome.family.support == "real" else own.sizes)[ranked, None]
    blocks, parts = level_blocks(len(ranked), fitted.draws), list[dict[str, Floats]]()
    by_ratio = _rank_by(options, has_ratio) == "ratio"
    is_brief, steps = plan.is_brief and by_ratio, len(blocks) + 2
    with scoreboard(len(ranked), fitted.draws) as board:

        def of_chunk(first: int, predicted: Floats, expected: Floats, part: slice) -> dict[str, Floats]:
            own, average = predicted[part], expected[part]
            levels = slice(first + part.start, first + part.stop)
            found = compared(own, average, overall, measure)
            draws = {"predicted": own, **found.draws}
            if not is_brief:
                draws |= {"expected": average, "excess": (own - average) * units[levels]}
            board.write(levels, found.scores if by_ratio else draws["excess"])
            figures = {name: estimate_figures(each, options) for name, each in draws.items()}
            return figures | {"above": found.p_above}

        for number, block in enumerate(blocks):
            with portion(number, steps):
                with portion(0, 2):
                    predicted, expected = sums_of(ranked[block])
                if has_ratio and outcome.measure(fitted.observations.response, predicted, expected) == "real":
                    raise _NoRatio
                with portion(1, 2):
                    work = partial(of_chunk, block.start, predicted, expected)
                    parts += in_threads(work, chunks(*predicted.shape))
        figures = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        with portion(steps - 2, steps):
            spec = fitted.design.spec
            tested = None if spec.prior_only or spec.survey else plan_outliers(plan)
        with portion(steps - 1, steps):
            few = _listed(figures["estimate"], ranked, tested) if is_brief else None
            figures["rank"] = _rank_figures(board, blocks, few, options)

    above = {"p_above_average": figures.pop("above")}
    return {name: estimate_columns(each) for name, each in figures.items()} | above, tested


def raw_figures(
    fitted: FittedModel, outcome: Outcome, member: Ints, sizes: Floats
) -> tuple[Floats, Floats, float]:
    """Returns each level's total and raw figure, NaN where censoring hides them, and the overall one."""
    seen = fitted.observations
    values, limit = outcome.observed(seen.response), outcome.label.risk_by
    if seen.bounds and limit is not None:
        values = np.select([seen.bounds.upper <= limit, seen.bounds.lower >= limit], [1, 0], np.nan)
    totals = np.bincount(member, seen.weights * values, len(sizes)).astype(float)
    raw, overall = totals / sizes, totals.sum() / sizes.sum()
    if seen.bounds and limit is not None:
        raw = shares_by(seen.bounds, seen.weights, member, limit)[0]
        overall = shares_by(seen.bounds, seen.weights, np.zeros_like(member), limit)[0, 0]
    if np.isnan(overall):
        whole = plan_sum(outcome, seen.matrices, seen.weights, np.zeros_like(member), 1).as_averages()
        overall = np.median(expected_sums(fitted, outcome, whole))
    return totals, raw, float(overall)


@np.errstate(all="ignore")
def groups(plan: GroupPlan) -> Groups:
    fitted, outcome, options, sizes = plan.fitted, plan.outcome, plan.options, plan.predicted.sizes
    seen, ranked = fitted.observations, np.flatnonzero(sizes)
    observed, raw, overall = raw_figures(fitted, outcome, plan.member, sizes)
    measure = outcome.measure(seen.response)
    try:
        columns, tested = _ranked_columns(plan, ranked, overall, measure)
    except _NoRatio:
        columns, tested = _ranked_columns(plan, ranked, overall, measure := "real")
    places = pl.Series([None] * len(sizes), dtype=pl.UInt32).scatter(ranked, np.arange(len(ranked)))
    figures = frame_of(columns).select(pl.all().gather(places))

    counts = {"rows": np.bincount(plan.member, minlength=len(sizes)), "size": sizes, "observed": observed}
    plain: dict[str, Any] = {"level": list(plan.levels), **counts, "raw": raw}
    if tested:
        plain |= {"outlier": verdicts(plan, tested), "p_outlier": tested.p}
    levels, share = levels_from(frame_of(plain).hstack(figures)), icc(fitted, plan.names)
    if plan.areas:
        levels = with_every_area(
            plan.areas, fitted, outcome, plan.expected, levels, overall, measure, options
        )
    return Groups(
        group=options.group,
        outcome=outcome.label,
        overall=overall,
        rank_by=_rank_by(options, measure != "real"),
        icc=None if share.draws is None else estimate(share.draws, options),
        icc_scale=share.scale,
        icc_detail=share.detail,
        data=levels,
        findings=[
            *fit_findings(fitted.stored),
            *([NO_VERDICTS] if fitted.survey else []),
        ],
    )

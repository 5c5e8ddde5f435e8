"""Each site's observed, modelled and adjusted totals, from the worst site to the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.regression.checks.calibration import CalibrationFactor, calibration_factor
from riskfit.analyses.regression.distributions import in_threads
from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.league import GroupPlan, groups_work, plan_groups
from riskfit.analyses.regression.groups.level_sums import level_sums
from riskfit.analyses.regression.groups.ranks import check_room_for_ranks, level_blocks, scoreboard
from riskfit.analyses.regression.groups.table import GroupOptions
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.analyses.regression.screening import empirical_bayes
from riskfit.analyses.regression.screening.sites import Sites, group_of, site_name, site_sizes, sites_in
from riskfit.analyses.regression.sums import Sum, plan_fitted_sum, work_of
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.listing import Listing, frame_of, listing_of
from riskfit.model.families import FAMILIES
from riskfit.posterior.chunks import chunks, portion
from riskfit.posterior.estimates import Estimate, Interval, estimate_columns, estimate_figures
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record
from riskfit.wording import listed, quoted

_MEAN = list(Estimate.model_fields).index("mean")
_LIKELY = 0.8


class ScreeningOptions(Interval):
    site: str | None = Field(
        None, max_length=2000, description="The column or group of sites. By default the model's only group."
    )
    worst: int = Field(10, ge=1, le=10**9, description="How many sites count as the worst, in `p_worst`.")
    rank_by: Literal["excess", "adjusted"] = Field(
        "excess", description="The total that sites are ranked by."
    )
    per: str | None = Field(
        None,
        max_length=2000,
        description="Ranks by that total over the site's sum of this expression. With a row for each year, "
        "`Length` gives a figure for each mile and year, and `1` for each year.",
    )


class ScreenedSite(Record):
    """A site with no exposure, or whose `per` sums to zero, comes last and has null figures."""

    place: int | None = Field(description="1 is the worst, by the mean of `score`.")
    site: str = Field(description="Its label.")
    rows: int = Field(description="How many fitted rows it has.")
    observed: float = Field(description="The events in those rows.")
    modelled: Estimate | None = Field(
        description="The events that an average site with the same rows has. The Highway Safety Manual calls "
        "this predicted."
    )
    adjusted: Estimate | None = Field(
        description="The events that this site has in the long run, given its own record. The Manual calls "
        "this expected."
    )
    excess: Estimate | None = Field(description="Adjusted minus modelled.")
    weight: float | None = Field(
        description="The share of `adjusted` that the model decides. Null where the model has site effects."
    )
    score: Estimate | None = Field(description="What is ranked: the total of `rank_by`, over any `per`.")
    rank: Estimate | None = Field(description="Where it may truly stand. 1 is the worst.")
    p_worst: float | None = Field(description="The probability that it is among the `worst` sites.")
    p_excess: float | None = Field(description="The probability that its excess is above zero.")


class Screening(Record):
    site: str = Field(description="The column or group whose sites are listed.")
    response: str = Field(description="What is counted.")
    method: Literal["empirical_bayes", "site_effects"] = Field(
        description="Whether sites are adjusted by the negative binomial's `shape`, or by their own effects."
    )
    rank_by: Literal["excess", "adjusted"] = Field(description="As asked.")
    per: str | None = Field(description="As asked.")
    worst: int = Field(description="As asked.")
    sites: int = Field(description="How many sites there are on all pages.")
    truly_worst: float = Field(
        description="How many of the first `worst` sites can be expected to be truly among the `worst`."
    )
    calibration: CalibrationFactor = Field(description="All the observed events against the modelled ones.")
    data: Annotated[Sequence[ScreenedSite], listing_of(ScreenedSite)] = Field(description="The worst first.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@dataclass(frozen=True)
class ScreeningPlan:
    fitted: FittedModel
    options: ScreeningOptions
    name: str
    sites: Sites
    source: GroupPlan | Sum  # the sites' effects or, without those, their modelled totals
    sizes: Floats  # what each site's score is divided by; zero for one that cannot be ranked


def require_events(fitted: FittedModel) -> None:
    design = fitted.design
    if design.spec.prior_only:
        raise InputError("prior_only", "This fit ignored the data. Fit it without `prior_only` first.")
    if design.response.is_censored or design.spec.survey:
        detail = (
            "Screening needs all of each site's events, which censored or sampled rows hide. Use /groups."
        )
        raise InputError("not_counts", detail)
    if FAMILIES[design.layout.family].support not in ("count", "binary", "successes"):
        detail = (
            f"Screening adds up events, which a {design.layout.family} model does not count. Use /groups."
        )
        raise InputError("not_counts", detail)


def plan_screening(fitted: FittedModel, options: ScreeningOptions) -> ScreeningPlan:
    require_events(fitted)
    name, seen = site_name(fitted, options.site), fitted.observations
    source: GroupPlan | Sum
    if group := group_of(fitted, name):
        source = plan_groups(fitted, GroupOptions(group=group))
        sites, exposures = Sites(list(source.levels), source.member), source.predicted.sizes
    else:
        empirical_bayes.require_negative_binomial(fitted, name)
        sites = sites_in(fitted, name)
        check_room_for_ranks(len(sites.labels), fitted.draws, "/site")
        outcome = outcome_of(fitted.design, None)
        rows = Averaged(fitted, outcome, seen.rows, seen.weights, sites.member, len(sites.labels))
        source = plan_fitted_sum(rows, seen.matrices)
        exposures = source.sizes
    sizes = np.where(exposures > 0, site_sizes(fitted, sites, options.per) if options.per else 1.0, 0.0)
    if not sizes.any():
        raise InputError("bad_option", "`per` is zero for every site, so none can be ranked.", "/per")
    return ScreeningPlan(fitted, options, group or name, sites, source, sizes)


def screening_work(plan: ScreeningPlan) -> int:
    if isinstance(plan.source, GroupPlan):
        return groups_work(plan.source)
    return work_of(plan.fitted, outcome_of(plan.fitted.design, None), plan.source, 10)


def _totals(plan: ScreeningPlan, observed: Floats) -> Callable[[Ints], tuple[Floats, ...]]:
    """Gives some sites' adjusted and modelled totals in each draw, and any weights of empirical Bayes."""
    source = plan.source
    if isinstance(source, GroupPlan):
        return level_sums(source.fitted, source.outcome, source.predicted, source.expected, source.names)
    return lambda sites: empirical_bayes.adjusted_totals(plan.fitted, source, observed, sites)


def _figures(totals: tuple[Floats, ...], observed: Floats, interval: Interval) -> dict[str, Floats]:
    def of_chunk(part: slice) -> dict[str, Floats]:
        adjusted, modelled, *weights = (each[part] for each in totals)
        quantities = {"modelled": modelled, "adjusted": adjusted, "excess": adjusted - modelled}
        found = {name: estimate_figures(each, interval) for name, each in quantities.items()}
        found["p_excess"] = np.count_nonzero(adjusted > modelled, axis=1) / adjusted.shape[1]
        found["weight"] = weights[0].mean(axis=1) if weights else np.full(len(adjusted), np.nan)
        if weights:
            # The gamma's mean is known, so the order of the sites owes nothing to its random draws.
            found["excess"][:, _MEAN] = ((1 - weights[0]) * (observed[part, None] - modelled)).mean(axis=1)
            found["adjusted"][:, _MEAN] = found["modelled"][:, _MEAN] + found["excess"][:, _MEAN]
        return found

    return _joined(list(in_threads(of_chunk, chunks(*totals[0].shape))))


def _joined(parts: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _ranked_figures(plan: ScreeningPlan, ranked: Ints, observed: Floats) -> dict[str, Floats]:
    """Works the sites out a block at a time, so that memory does not grow with their number."""
    options, totals_of, sizes = plan.options, _totals(plan, observed), plan.sizes[ranked, None]
    blocks, parts, standings = level_blocks(len(ranked), plan.fitted.draws), [], []
    with scoreboard(len(ranked), plan.fitted.draws) as board:
        for number, block in enumerate(blocks):
            with portion(number, len(blocks) + 1):
                with portion(0, 2):
                    adjusted, modelled, *_ = totals = totals_of(ranked[block])
                with portion(1, 2):
                    parts.append(_figures(totals, observed[ranked[block]], options))
            board.write(
                block, (adjusted - modelled if options.rank_by == "excess" else adjusted) / sizes[block]
            )
        with portion(len(blocks), len(blocks) + 1):
            board.rank()
            for ranks in map(board.read, blocks):
                among_worst = np.count_nonzero(ranks <= options.worst, axis=1) / ranks.shape[1]
                standings.append({"rank": estimate_figures(ranks, options), "p_worst": among_worst})
    found = _joined(parts) | _joined(standings)
    return found | {"score": found[options.rank_by] / sizes}


def _unobserved_excesses(worst: pl.DataFrame) -> Iterator[Finding]:
    """Taking luck out of a total only shrinks it. An excess far beyond it comes of weighing rows alike."""
    modelled, excess = (pl.col(name).struct.field("mean") for name in ("modelled", "excess"))
    unobserved = (pl.col("p_excess") > _LIKELY) & (pl.col("observed") - modelled < excess / 2)
    sites = worst.filter(unobserved).select("site", "observed", modelled.alias("usual"), excess.alias("more"))
    if sites.height:
        site, observed, usual, more = sites.row(0)
        yield Finding(
            code="excess_not_observed",
            severity="warning",
            detail=f"The totals do not bear out the excess of {listed(sites['site'].to_list())}. "
            f"{quoted(site)} had {observed:,.0f} where an average one would have {usual:,.0f}, yet its "
            f"excess is put at {more:,.0f}. The model gives a small row nearly the weight of a large one, so "
            "it takes that one's many bad rows for its habit, and its better large rows for luck.",
            advice="Look at its largest rows before you act on its place.",
        )


@np.errstate(all="ignore")
def screening(plan: ScreeningPlan) -> Screening:
    fitted, options, sites = plan.fitted, plan.options, plan.sites
    observed = sites.totals(fitted.observations.weights * fitted.observations.response)
    found = _ranked_figures(plan, ranked := np.flatnonzero(plan.sizes), observed)
    order = np.argsort(-found["score"][:, _MEAN], kind="stable")
    shown = np.concatenate([ranked[order], np.flatnonzero(plan.sizes == 0)])
    figures = frame_of(
        {
            name: estimate_columns(each[order]) if each.ndim > 1 else each[order]
            for name, each in found.items()
        }
    ).with_columns(place=pl.int_range(1, len(order) + 1))
    plain = {
        "site": pl.Series(sites.labels, dtype=pl.String).gather(shown),
        "rows": np.bincount(sites.member, minlength=len(shown))[shown],
        "observed": observed[shown],
    }
    frame = frame_of(plain).hstack(figures.vstack(figures.clear(len(shown) - len(order))))
    has_effects = isinstance(plan.source, GroupPlan)
    doubts = (
        _unobserved_excesses(frame.head(options.worst))
        if has_effects
        else empirical_bayes.lasting_findings(fitted, sites, plan.name)
    )
    return Screening(
        site=plan.name,
        response=fitted.design.response.label,
        method="site_effects" if has_effects else "empirical_bayes",
        rank_by=options.rank_by,
        per=options.per,
        worst=options.worst,
        sites=len(shown),
        truly_worst=found["p_worst"][order[: options.worst]].sum(),
        calibration=calibration_factor(observed[ranked], found["modelled"][:, _MEAN], options.level),
        data=Listing(ScreenedSite, frame.select(*ScreenedSite.model_fields)),
        findings=[*fit_findings(fitted.stored), *doubts],
    )

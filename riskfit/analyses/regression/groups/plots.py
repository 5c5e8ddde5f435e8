"""Plots of a group's levels: the league table, shrinkage and the funnel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import distributions, in_threads
from riskfit.analyses.regression.fitted import Abridged, fitted_to
from riskfit.analyses.regression.groups.league import plan_groups, plan_outliers, verdicts
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.groups.outliers import posterior_centres
from riskfit.analyses.regression.groups.table import GroupOptions, Groups, Verdict, sorted_levels
from riskfit.analyses.regression.outcome import outcome_name, size_name
from riskfit.analyses.regression.sample import sample_of
from riskfit.analyses.row_groups import group_sums
from riskfit.arrays import Floats, Ints, evenly_spaced
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_DRAWN, Span, interval_chart
from riskfit.charts.labels import called
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.model.matrices import select_rows
from riskfit.posterior.chunks import chunks
from riskfit.posterior.estimates import moments_and_quantiles
from riskfit.wording import listed

_MOST_OBSERVATIONS, _CELLS = 100_000, 40_000_000
_SIMULATIONS = 4000
# Few levels leave the prediction so long a tail that it has no mean. So the expected total leaves out effects
# further than this from their centre, on the scale of the link.
_USUAL_SHIFT = 3


SIDES: dict[Verdict | None, str] = {
    "high": "Stands out as high",
    None: "Within the rest",
    "low": "Stands out as low",
}
COLOURS = dict(zip(SIDES.values(), (c.VERMILLION, c.GREY, c.BLUE), strict=True))


@dataclass(frozen=True)
class _LevelSpan(Span):
    verdict: Verdict | None

    def side(self, reference: float) -> str:
        return SIDES[self.verdict]


def standing_out(levels: Iterable[tuple[str, Verdict | None, float | None]]) -> dict[Verdict, list[str]]:
    """From each level's name, verdict and `p_outlier`, returns all that stand out, the furthest first."""
    ordered = sorted((each for each in levels if each[1]), key=lambda each: each[2] or 0)
    sides: tuple[Verdict, ...] = ("high", "low")
    names = {side: [name for name, verdict, _ in ordered if verdict == side] for side in sides}
    return {side: found for side, found in names.items() if found}


def outliers_of(table: Groups) -> dict[Verdict, list[str]]:
    return standing_out(table.levels.frame.select("level", "outlier", "p_outlier").drop_nulls().rows())


def outlier_notes(found: dict[Verdict, list[str]]) -> list[str]:
    """Names every level that stands out, since an image has no tooltips."""
    return [
        f"{SIDES[side]}: {listed((c.short(name, 24) for name in names), most=len(names))}."
        for side, names in found.items()
    ]


def level_positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    positions = {name: at for at, name in enumerate(names)}
    for name in wanted:
        if name not in positions:
            detail = f"There is no level '{name[:80]}'.{suggestion(name, names[:2000])}"
            raise InputError("unknown_level", detail, "/levels")
    return [positions[name] for name in dict.fromkeys(wanted)]


def evenly(verdicts: Sequence[Verdict | None], order: str = "size") -> tuple[Ints, list[str]]:
    """Chooses the levels to draw: those that stand out, and as many of the others as there is room for."""
    count, is_outlier = len(verdicts), np.array([each is not None for each in verdicts], dtype=bool)
    if count <= MOST_DRAWN:
        return np.arange(count), []
    others = np.flatnonzero(~is_outlier)
    room = max(MOST_DRAWN - count + len(others), 0)
    chosen = np.union1d(np.flatnonzero(is_outlier), others[evenly_spaced(len(others), room)])
    note = f"{len(chosen):,} of the {count:,} levels are drawn: any that stand out, and others evenly spaced"
    return chosen, [f"{note} in {order}."]


def league_chart(
    abridged: Abridged[Groups], design: Design | None = None, levels: Sequence[str] = (), level: float = 0.95
) -> c.Chart:
    table = abridged.answer
    data = table.levels
    if levels:
        data = data[np.array(level_positions(levels, data.frame["level"].to_list()))]
    ranked = sorted_levels(data, "-estimate", "estimate")
    chosen, left_out = evenly(ranked.frame["outlier"].to_list(), "rank")
    figures = pl.col("estimate").struct.field("median", "lower", "upper")
    drawn = ranked.frame[chosen].select("level", figures, "outlier").drop_nulls("median")
    spans = [_LevelSpan(*row) for row in drawn.rows()]
    notes = [
        f"Adjusted figures, with {level * 100:g}% intervals. Small ones are drawn towards the rest.",
        "The dashed line is the overall figure.",
        *outlier_notes(outliers_of(table)),
        *left_out,
        *abridged.notes,
    ]
    axis = c.number("centre", outcome_name(table.outcome, design), table.outcome.is_risk)
    chart = interval_chart(
        f"Each {called(table.group)}", notes, spans, axis, table.overall, called(table.group)
    )
    # The colours are the verdicts, and not the side of the line on which an interval lies.
    for layer in chart["layer"]:
        if "color" in layer["encoding"]:
            layer["encoding"]["color"] = c.colour_by("side", COLOURS)
    return chart


def shrinkage_chart(abridged: Abridged[Groups], design: Design | None = None) -> c.Chart:
    table, colours = abridged.answer, {"Raw": c.ORANGE, "Model's estimate": c.BLUE}
    levels = sorted_levels(table.levels, "size", "predicted")
    chosen, left_out = evenly(levels.frame["outlier"].to_list())
    data = [
        {"name": each.level, "size": each.size, "raw": each.raw, "fitted": each.predicted.median}
        for each in levels[chosen]
        if each.predicted
    ]
    size = 50 if len(data) <= 100 else 16
    x = c.number(
        "size", f"Size of each {called(table.group, 24)}: {size_name(table.outcome, design)}", type="log"
    )
    y = c.number("raw", outcome_name(table.outcome, design), table.outcome.is_risk)
    x["scale"] |= {"nice": False, "padding": 12}
    tips = c.tips(name="Level", size="Size", raw="Raw", fitted="Estimate")
    if levels[-1].size < 2 * levels[0].size:
        # Levels of one size would all fall on one line.
        data = [
            each | {"size": at + 1} for at, each in enumerate(sorted(data, key=lambda each: each["raw"] or 0))
        ]
        x, tips = (
            c.along("size", f"{called(table.group, 12)}, in order of the raw figure", [1]),
            [tips[0], *tips[2:]],
        )
    shared = {"x": x, "tooltip": tips}
    body = c.view(
        c.legend(colours),
        c.layer(
            "rule", {"color": c.GREY, "opacity": 0.5, "strokeWidth": 0.8}, x=x, y=y, y2={"field": "fitted"}
        ),
        c.layer("point", {"size": size, "strokeWidth": 1.2}, y=y, color=c.colour_of("Raw"), **shared),
        c.layer(
            "circle",
            {"size": size, "opacity": 0.9},
            y=y | {"field": "fitted"},
            color=c.colour_of("Model's estimate"),
            **shared,
        ),
        c.guide("y", table.overall),
    )
    notes = [
        "A small level's raw figure is mostly chance, so the model moves it furthest.",
        "Both are for the level's own rows, so neither is the league's adjusted figure.",
        *left_out,
    ]
    return c.chart(f"Shrinkage by {called(table.group)}", [*notes, *abridged.notes], c.rows(data) | body)


@np.errstate(all="ignore")
def funnel(job: Parent, group: str) -> c.Chart:
    """Draws each level against limits simulated for its own rows, from the prediction behind its verdict."""
    plan, seed = plan_groups(fitted_to(job.results, job.table()), GroupOptions(group=group)), job.sampler.seed
    fitted, outcome = plan.fitted, plan.outcome
    if fitted.observations.bounds:
        detail = "A funnel shows each level's total, which censoring hides. The plot 'league' allows for it."
        raise InputError("censored_outcome", detail)
    sample = sample_of(fitted.observations, _MOST_OBSERVATIONS, seed)
    member = plan.member[np.searchsorted(fitted.observations.rows, sample.rows)]
    order, draws = np.argsort(member, kind="stable"), min(_SIMULATIONS, _CELLS // len(sample))
    tested, layout = plan_outliers(plan), fitted.design.layout
    # With too few levels to predict one from the others, the limits are those of chance alone.
    without = () if tested.shifts else plan.names
    centres = posterior_centres(layout, fitted.read)
    at_fit = distributions(layout, select_rows(sample.matrices, order), centres, 1, without)
    rng, is_real = np.random.default_rng(seed), outcome.family.support == "real"
    present, position = np.unique(member[order], return_inverse=True)
    normals = {name: rng.integers(means.shape[1], size=draws) for name, (means, _) in tested.shifts.items()}

    def simulate(levels: slice) -> Floats:
        """Returns some levels' expected totals and their limits."""
        rng = np.random.default_rng([seed, levels.start])
        shifts = {"mu": np.zeros((levels.stop - levels.start, draws))}
        for parameter, (means, sds) in tested.shifts.items():
            normal = np.ix_(present[levels], normals[parameter])
            shifts[parameter] = rng.normal(means[normal], sds[normal])
        start, end = np.searchsorted(position, [levels.start, levels.stop])

        def of_chunk(part: slice) -> Floats:
            rows = slice(start + part.start, start + part.stop)
            predicted = at_fit.at(rows)
            for parameter, values in shifts.items():
                predicted = shifted(predicted, parameter, values[position[rows] - levels.start])
            return outcome.observed(outcome.family.sample(rng, predicted)).astype(float)

        pieces = group_sums(map(of_chunk, chunks(end - start, draws)), position[start:end])
        totals = np.concatenate(list(pieces))
        if is_real:
            centre = np.median(totals, axis=1)
        else:
            away = np.abs(shifts["mu"] - shifts["mu"].mean(axis=1, keepdims=True))
            centre = totals.mean(axis=1, where=away <= _USUAL_SHIFT)
        # Each whole count is spread over its own unit, or the limits would jump from one to the next.
        totals += outcome.family.is_discrete * rng.uniform(-0.5, 0.5, totals.shape)
        return np.vstack([centre, moments_and_quantiles(totals, (0.005, 0.025, 0.975, 0.995))[:, 2:].T])

    expected, *limits = np.hstack(list(in_threads(simulate, chunks(len(present), draws))))
    counts = np.bincount(member)[present].astype(float)
    observed = np.bincount(member, outcome.observed(sample.response))[present]
    response = called(outcome.label.response, 24)
    if is_real:
        x, figures, reference = counts, (np.array([observed, *limits]) - expected) / counts, 0
        titles = "Observations", f"Mean {response} minus that expected"
    else:
        x, figures, reference = expected, (np.array([observed, *limits]) / expected).clip(0), 1
        titles = f"Expected {response} from the other levels", "Observed ÷ expected"
    sides = verdicts(plan, tested)
    notes = [
        "With the same rows, one that is like the others falls within the dark band 95 times in 100, "
        "and within the light one 99 times. A few lie outside by chance, so only those in colour stand out.",
        *outlier_notes(standing_out(zip(plan.levels, sides, tested.p.tolist(), strict=True))),
    ]
    if len(sample) == _MOST_OBSERVATIONS:
        notes.append(f"From a sample of {len(sample):,} observations.")
    levels = [(plan.levels[at], sides[at]) for at in present]
    return _funnel_chart(f"Funnel of {called(group)}", notes, levels, x, figures, titles, reference)


def _funnel_chart(
    title: str,
    notes: list[str],
    levels: list[tuple[str, Verdict | None]],
    x: Floats,
    figures: Floats,
    titles: tuple[str, str],
    centre: int,
) -> c.Chart:
    """`figures` are, for each level, its own figure and then its four limits from the lowest."""
    usable = np.flatnonzero((x > 0) & np.isfinite(figures).all(axis=0))
    usable = usable[np.argsort(x[usable], kind="stable")]
    chosen, left_out = evenly([levels[at][1] for at in usable])
    kept = usable[chosen]
    y, lowest, low, high, highest = figures[:, kept]
    across = c.number("x", titles[0], type="log", nice=False, padding=12)
    if len(np.unique(x[kept])) < max(len(kept) / 4, 2):
        across, x = (
            c.number("x", "Levels, from the smallest", nice=False, padding=12),
            np.argsort(x, kind="stable").argsort().astype(float) + 1,
        )
    # A tiny level's limits reach far beyond any point.
    margin = 0.25 * (np.ptp(y) if len(y) else 0) or 1
    ends = [
        min(y.min(initial=centre) - margin, np.median(lowest)),
        max(y.max(initial=centre) + margin, np.median(highest)),
    ]
    up = c.number("y", titles[1], domain=[max(ends[0], 0) if centre else ends[0], ends[1]], nice=False)
    if centre and ends[1] > 5:
        up["scale"]["type"] = "sqrt"
    data = c.columns(
        name=[levels[at][0] for at in kept],
        x=x[kept],
        y=y,
        side=[SIDES[levels[at][1]] for at in kept],
        lowest=lowest,
        low=low,
        high=high,
        highest=highest,
    )
    band = {"color": c.SKY, "opacity": 0.22, "clip": True}
    body = c.view(
        c.layer("area", band, x=across, y=up | {"field": "lowest"}, y2={"field": "highest"}),
        c.layer("area", band, x=across, y=up | {"field": "low"}, y2={"field": "high"}),
        c.layer(
            "circle",
            {"size": 50 if len(kept) <= 100 else 18, "opacity": 0.9},
            x=across,
            y=up,
            color=c.colour_by("side", COLOURS),
            tooltip=c.tips(name="Level", y="Figure"),
        ),
        c.guide("y", centre),
    )
    return c.chart(title, [*notes, *left_out], data | body)

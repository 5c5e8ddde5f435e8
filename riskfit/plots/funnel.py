"""Each level of a group against the limits that the other levels lead one to expect."""

import numpy as np

from riskfit.analyses.regression.checks.sample import sample_of
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.analyses.regression.groups.league import plan_groups, plan_outliers, verdicts
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.groups.outliers import posterior_centres
from riskfit.analyses.regression.groups.records import GroupOptions, Verdict
from riskfit.analyses.regression.predictions.totals import group_sums
from riskfit.arrays import Floats
from riskfit.charts import chart as c
from riskfit.jobs import Parent
from riskfit.model.distinct import select_rows
from riskfit.plots.groups import COLOURS, SIDES, evenly, outlier_notes, standing_out
from riskfit.posterior.chunks import chunks, map_pieces

_MOST_OBSERVATIONS, _CELLS = 100_000, 40_000_000
_SIMULATIONS = 4000


@np.errstate(all="ignore")
def funnel(job: Parent, group: str) -> c.Chart:
    """The limits are simulated for each level's own rows, from the prediction that its verdict rests on."""
    plan, seed = plan_groups(fitted_to(job.results, job.table()), GroupOptions(group=group)), job.sampler.seed
    fitted, outcome = plan.fitted, plan.outcome
    sample = sample_of(fitted.observations, _MOST_OBSERVATIONS, seed)
    member = plan.member[np.searchsorted(fitted.observations.rows, sample.rows)]
    order, draws = np.argsort(member, kind="stable"), min(_SIMULATIONS, _CELLS // len(sample))
    tested, layout = plan_outliers(plan), fitted.design.layout
    # With too few levels to predict one from the others, the limits are those of chance alone.
    without = () if tested.shifts else plan.names
    centres = posterior_centres(layout, plan.read)
    at_fit = distributions(layout, select_rows(sample.matrices, order), centres, 1, without)
    rng, is_real = np.random.default_rng(seed), outcome.family.support == "real"
    present, position = np.unique(member[order], return_inverse=True)
    shifts = {"mu": np.zeros((len(present), draws))}
    for parameter, (means, sds) in tested.shifts.items():
        normal = np.ix_(present, rng.integers(means.shape[1], size=draws))
        shifts[parameter] = rng.normal(means[normal], sds[normal])

    def simulate(rows: slice) -> Floats:
        predicted = at_fit.at(rows)
        for parameter, values in shifts.items():
            predicted = shifted(predicted, parameter, values[position[rows]])
        return outcome.observed(outcome.family.sample(rng, predicted)).astype(float)

    def summarise(totals: Floats) -> Floats:
        centre = np.median(totals, axis=1) if is_real else totals.mean(axis=1)
        # Each whole count is spread over its own unit, or the limits would jump from one to the next.
        totals = totals + outcome.family.is_discrete * rng.uniform(-0.5, 0.5, totals.shape)
        return np.vstack([centre, np.quantile(totals, [0.005, 0.025, 0.975, 0.995], axis=1)])

    pieces = group_sums(map_pieces(simulate, chunks(len(sample), draws)), member[order])
    expected, *limits = np.hstack([summarise(totals) for totals in pieces])
    counts = np.bincount(member)[present].astype(float)
    observed = np.bincount(member, outcome.observed(sample.response))[present]
    response = c.short(outcome.label.response, 24)
    if is_real:
        x, figures, reference = counts, (np.array([observed, *limits]) - expected) / counts, 0
        titles = "Observations", f"Mean {response} minus that expected"
    else:
        x, figures, reference = expected, (np.array([observed, *limits]) / expected).clip(0), 1
        titles = f"Expected {response} from the other levels", "Observed ÷ expected"
    sides = verdicts(plan, tested)
    notes = [
        f"With the same rows, a {c.short(group)} like the others falls within the dark band 95 times in 100, "
        "and within the light one 99 times. A few lie outside by chance, so only those in colour stand out.",
        *outlier_notes(standing_out(zip(plan.levels, sides, tested.p.tolist(), strict=True))),
    ]
    if len(sample) == _MOST_OBSERVATIONS:
        notes.append(f"From a sample of {len(sample):,} observations.")
    levels = [(plan.levels[at], sides[at]) for at in present]
    return _funnel_chart(f"Funnel of {group}", notes, levels, x, figures, titles, reference)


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

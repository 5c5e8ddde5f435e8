"""Scores on unseen data, as plots of Pareto k and of a comparison, and as a sentence."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from riskfit.charts import chart as c
from riskfit.charts.figures import fixed
from riskfit.charts.intervals import MOST_DRAWN
from riskfit.draws import thinning
from riskfit.jobs import Stored
from riskfit.posterior.comparison import CLEAR_STANDARD_ERRORS, Comparison
from riskfit.posterior.loo import Loo
from riskfit.posterior.psis import HIGH_K

_NOTABLE_K = 0.5


def pareto_k_chart(stored: Stored) -> c.Chart:
    colours, every = (
        {"Sound": c.BLUE, "In doubt": c.VERMILLION},
        stored.frame("pointwise", ["row", "pareto_k", "high_k"]),
    )
    known = every.drop_nulls("pareto_k").sort("pareto_k", "row", descending=True)
    notes = [
        f"A row above {HIGH_K} sways the fit so much that its leave-one-out score is in doubt: "
        f"{every['high_k'].sum():,} of {every.height:,} rows."
    ]
    if unknown := every.filter(pl.col("high_k") & pl.col("pareto_k").is_null()).height:
        notes.append(f"{unknown:,} of those have no finite k to draw.")
    if known.height > 2 * MOST_DRAWN:
        high = min(known.filter(pl.col("pareto_k") > _NOTABLE_K).height, MOST_DRAWN)
        rest = known[high + thinning(known.height - high, MOST_DRAWN)]
        known = pl.concat([known.head(high), rest])
        notes.append(f"Up to {MOST_DRAWN:,} rows above {_NOTABLE_K} are drawn, and as many of the rest.")
    dots = c.layer(
        "circle",
        {"size": 16, "opacity": 0.7},
        x=c.number("row", "Row of the dataset", nice=False, padding=6),
        y=c.number("k", "Pareto k"),
        color=c.colour_by("state", colours),
        tooltip=c.tips(row="Row", k="Pareto k"),
    )
    state = np.where(known["high_k"].to_numpy(), "In doubt", "Sound")
    data = c.columns(row=known["row"].to_list(), k=known["pareto_k"].round(3).to_list(), state=state)
    return c.chart("Influential rows", notes, c.view(data | dots, c.guide("y", HIGH_K)))


def comparison_chart(found: Comparison, labels: Mapping[str, str]) -> c.Chart:
    """Draws each model's score minus the highest. `labels` maps job IDs to names."""
    colours, names = (
        {"Sound score": c.BLUE, "Score in doubt": c.ORANGE},
        [labels[each.job] for each in found.data],
    )
    data = [
        {
            "name": name,
            "centre": each.elpd_diff,
            "state": "Sound score" if each.reliable else "Score in doubt",
        }
        | {"lower": each.elpd_diff - margin, "upper": each.elpd_diff + margin}
        for each, name in zip(found.data, c.distinct_names(names, 56), strict=True)
        for margin in [CLEAR_STANDARD_ERRORS * (each.se_diff or 0)]
    ]
    title, gaps = "Score (elpd) minus the highest", [-each.elpd_diff for each in found.data]
    # One hopeless model would hide the differences between the others.
    is_spread = max(gaps) > 20 * max(sorted(gaps)[:2][-1], 5)
    x = c.long_tailed("centre", title, -max(gaps)) if is_spread else c.number("centre", title)
    shared = {"y": c.named("name"), "color": c.colour_by("state", colours)}
    body = c.view(
        c.layer("rule", {"strokeWidth": 2}, x=x | {"field": "lower"}, x2={"field": "upper"}, **shared),
        c.layer(
            "circle",
            {"size": 60, "opacity": 1},
            x=x,
            tooltip=c.tips(name="Model", centre="Difference"),
            **shared,
        ),
        c.guide("x", 0),
        width=400,
        height=22 * len(data),
    )
    notes = [
        "Further right predicts unseen rows better. A bar of two standard errors that crosses the dashed "
        "line is not clearly behind."
    ]
    return c.chart("Models compared", notes, c.rows(data) | body)


def loo_sentence(loo: Loo, units: str = "observations") -> str:
    doubt = "" if loo.reliable else " That figure is in doubt."
    return (
        f"The model's score on unseen data is {fixed(loo.elpd)}, with a standard error of "
        f"{fixed(loo.se)}, over {loo.observations:,} {units}.{doubt} Higher is better, and it means "
        "something only beside another model's."
    )

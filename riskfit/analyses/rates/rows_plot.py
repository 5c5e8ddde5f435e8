"""The scatter of the rows that lie behind some rates."""

import numpy as np
import polars as pl

from riskfit.analyses.rates.answer import grouped
from riskfit.analyses.rates.plot import (
    largest_series,
    rate_axis,
    series_name,
    thinning_step,
    time_panels,
    trend_layers,
)
from riskfit.analyses.rates.question import Rate, Rates, RatesQuestion, inputs
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_DRAWN, MOST_NAMED
from riskfit.charts.labels import called
from riskfit.errors import InputError

_MOST_ROWS = 4 * MOST_DRAWN
_COLOURS = {"Rows": c.GREY, "Trend": c.BLUE}


def _sample(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Picks the rows to draw, and gives each an offset between −0.35 and 0.35 that parts it from its like."""
    random = np.random.default_rng(0)
    if rows.height > _MOST_ROWS:
        notes.append(f"{_MOST_ROWS:,} of the {rows.height:,} rows are drawn, picked at random.")
        rows = rows[np.sort(random.choice(rows.height, _MOST_ROWS, replace=False))]
    return rows.with_columns(offset=random.uniform(-0.35, 0.35, rows.height).round(3))


def _dots(
    rows: pl.DataFrame, by_size: str | None, places: dict[str, list[object]], **encoding: c.Part
) -> c.Part:
    """`by_size` names the denominator, if a dot's area is to show it."""
    data = c.columns(**{name: rows[name].to_list() for name in ("row", "events", "size", "rate")}, **places)
    if by_size:
        scale = {"range": [6, 220]}
        encoding["size"] = c.same("size") | {"title": called(by_size), "scale": scale}
        encoding["size"]["legend"] = {"symbolFillColor": c.GREY, "tickCount": 4, "format": ",.7~g"}
    tips = c.tips(row="Row", events="Events", size="Out of")
    style = {"opacity": 0.3 if rows.height > 200 else 0.6, "size": 22, "color": c.GREY}
    return data | c.layer("circle", style, **encoding, tooltip=tips)


def _over_time(found: Rates, question: RatesQuestion, rows: pl.DataFrame, by_size: str | None) -> c.Chart:
    time, (shown, left_out) = str(found.time), largest_series(found)
    places = {id(each): place for place, each in enumerate(found.data)}
    of = (
        "the mean of the rows' rates"
        if question.average == "rows"
        else "summed events over summed denominators"
    )
    notes = ["A dot for each row.", *left_out]
    if any(each.trend for each in found.data):
        notes.append(f"The trend is of {of}, with its {found.level * 100:g}% band.")
    step, kept = thinning_step(shown, []), [places[id(each)] for _, points in shown for each in points]
    rows, y = _sample(rows.filter(pl.col("group").is_in(kept)), notes), rate_axis("rate", question)
    is_spread = rows["time"].dtype.is_integer() and any(each.rows > 1 for each in found.data)
    if is_spread:
        rows = rows.with_columns(pl.col("time") + pl.col("offset"))
        notes.append("Dots are moved a little sideways, so that they do not hide one another.")
    notes += c.capped(y, [0, *rows["rate"]], [each.trend.upper for each in found.data if each.trend])

    def draw(points: list[Rate], x: c.Part, y: c.Part) -> list[c.Part]:
        own = rows.filter(pl.col("group").is_between(places[id(points[0])], places[id(points[-1])]))
        dots = _dots(own, by_size, {"x": own["time"].to_list()}, x=x, y=y)
        return [c.legend(_COLOURS), dots, *trend_layers(points[::step], time, x, y)]

    return c.chart("Rows over time", notes, time_panels(found, shown, y, draw))


def _by_group(found: Rates, question: RatesQuestion, rows: pl.DataFrame, by_size: str | None) -> c.Chart:
    notes = ["A dot for each row. The blue mark is the group's rate."]
    largest = sorted(range(len(found.data)), key=lambda place: -found.data[place].rows)[:MOST_NAMED]
    if len(largest) < len(found.data):
        notes.append(f"These {len(largest)} of {len(found.data):,} groups have most rows.")
    order = sorted(largest, key=lambda place: -found.data[place].rate)
    titles = c.distinct_names([series_name(found.data[place], None) for place in order])
    names = dict(zip(order, titles, strict=True))
    rows = _sample(rows.filter(pl.col("group").is_in(order)), notes)
    x, y = rate_axis("rate", question), c.named("name") | {"scale": {"domain": titles}}
    places = {"name": [names[place] for place in rows["group"]], "offset": rows["offset"].to_list()}
    offset = c.same("offset") | {"scale": {"domain": [-0.6, 0.6]}}
    marks = c.rows([{"name": name, "rate": found.data[place].rate} for place, name in names.items()])
    body = c.view(
        _dots(rows, by_size, places, x=x, y=y, yOffset=offset),
        marks | c.layer("tick", {"color": c.BLUE, "thickness": 3, "opacity": 1}, x=x, y=y),
        width=420,
        height=22 * max(len(order), 3),
    )
    return c.chart("Rows by group", notes, body)


def rows_chart(table: pl.DataFrame, found: Rates, question: RatesQuestion) -> c.Chart:
    """Draws each row's rate by time or by group. With neither, it draws events against the denominator."""
    if question.events is None:
        raise InputError(
            "no_events", "Counted rows have no rate of their own to draw. Give events.", "/events"
        )
    given, denominator = inputs(table, question), question.trials or question.exposure
    keyed, groups, positions = grouped(given)
    rows = keyed.select("events", "size", rate=question.scale * pl.col("events") / pl.col("size"))
    rows = rows.with_columns(row=positions + 1, group=groups)
    if given.time:
        return _over_time(found, question, rows.with_columns(time=keyed[:, -3]), denominator)
    if given.names or denominator is None:
        return _by_group(found, question, rows, denominator)
    notes = ["A dot for each row. Rows on the blue line have the overall rate."]
    rows = _sample(rows, notes)
    x = c.number("size", denominator, zero=True)
    y = c.number("events", question.events, zero=True)
    end = rows["size"].to_numpy().max()
    line = c.columns(size=[0, end], events=[0, end * found.data[0].rate / found.scale])
    body = c.view(_dots(rows, None, {}, x=x, y=y), line | c.layer("line", {"color": c.BLUE}, x=x, y=y))
    return c.chart("Rows by their size", notes, body)

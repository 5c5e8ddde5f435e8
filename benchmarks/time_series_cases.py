"""The real series and the simulated outbreaks on which `time_series.py` measures riskfit and its peers."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from harness.real_data import SHARED

WEEKS, WATCHED = 312, 52


@dataclass(frozen=True)
class Case:
    """Series as rows of `series`, `time` and `count`. Each origin is a number of periods to learn from."""

    name: str
    table: pl.DataFrame
    origins: tuple[int, ...]
    horizon: int = 12
    together: bool = False  # whether the series are fitted in one job
    memory: int = 1000  # the most periods before an origin that anyone is given

    def split(self, origin):
        times = self.table["time"].unique().sort()
        past, future = times[max(origin - self.memory, 0) : origin], times[origin : origin + self.horizon]
        return (self.table.filter(pl.col("time").is_in(part.implode())) for part in (past, future))

    def jobs(self, table):
        return [table] if self.together else table.partition_by("series", maintain_order=True)


def published(name, day):
    path = SHARED / "data/as_published" / name
    rows = pl.read_csv(path, separator=";", encoding="cp1252", infer_schema=False)
    return rows.with_columns(time=pl.col(day).str.to_date("%d/%m/%Y").dt.truncate("1mo"))


def monthly(events, series):
    counts = events.group_by("time", series=series).len("count").cast({"count": pl.Int64})
    grid = counts.select("series").unique().join(events.select("time").unique(), how="cross")
    return grid.join(counts, on=["series", "time"], how="left").fill_null(0).sort("series", "time")


def states(name):
    rows = pl.read_csv(SHARED / "data" / name, infer_schema_length=None)
    return rows.select(series="state", time="year", count="deaths").sort("series", "time")


def real_cases():
    wide = pl.read_csv(SHARED / "data/california_monthly.csv")
    california = wide.select("^.*(accidents|fatal)$", time=(pl.col("month") + "-01").str.to_date()).unpivot(
        index="time", variable_name="series", value_name="count"
    )
    air = published("cenipa_ocorrencia.csv", "ocorrencia_dia").filter(pl.col("time") < date(2026, 1, 1))
    kind, state = pl.col("ocorrencia_classificacao"), pl.col("ocorrencia_uf")
    air_by_state = monthly(air.filter(kind == "ACIDENTE", state != "***"), state)
    bridge = published("demostrativo_acidentes_ecoponte.csv", "data")
    km = pl.col("km").str.slice(0, 3)
    bridge_by_km = monthly(bridge.filter(km.is_between(pl.lit("321"), pl.lit("334"))), km)
    bridge_by_way = monthly(bridge.drop_nulls("sentido"), pl.col("sentido"))
    return [
        Case("California", california, (48, 60, 72, 84, 96)),
        Case("CENIPA by class", monthly(air, kind), (72, 96, 120, 144, 168, 192, 216)),
        Case("Ecoponte by direction", bridge_by_way, (28, 34, 40, 46, 52, 58, 64)),
        Case("US states, 1982 to 1988", states("us_state_deaths.csv"), (5, 6), 1, True),
        Case("US states, 1983 to 1997", states("us_seatbelt_laws.csv"), (7, 9, 11, 13), 2, True),
        Case("CENIPA accidents by state (sparse)", air_by_state, (96, 156, 216), 12, True, 48),
        Case("Ecoponte by kilometre (sparse)", bridge_by_km, (40, 52, 64), 12, True),
    ]


def yearly(name, column):
    rows = pl.read_csv(SHARED / "data" / name)
    return rows.select(series=pl.lit(column), time="year", count=column).sort("time")


def german_road_users():
    """Those in accidents with injuries, by their kind of vehicle. The table's last pair is for everyone."""
    path = SHARED / "data/as_published/destatis_46241-0011.csv"
    lines = [line.split(";") for line in path.read_text().splitlines()]
    rows = [
        (line[1], int(line[0]), int(line[-2]))
        for line in lines
        if line[2:4] == ["Unfälle mit Personenschaden", "Insgesamt"] and line[-2].isdigit()
    ]
    table = pl.DataFrame(rows, ["series", "time", "count"], orient="row")
    return table.filter(pl.len().over("series") == 8, pl.col("series") != "Insgesamt").sort("series", "time")


def held_out_cases():
    """Series that had no part in choosing the model or its priors."""
    air = published("cenipa_ocorrencia.csv", "ocorrencia_dia").filter(pl.col("time") < date(2026, 1, 1))
    incidents = air.filter(pl.col("ocorrencia_classificacao") == "INCIDENTE")
    busiest = monthly(incidents, pl.col("ocorrencia_uf")).filter(pl.col("series").is_in(["SP", "RJ", "MG"]))
    sea = pl.read_csv(SHARED / "data/helcom_accidents.csv", infer_schema_length=None)
    baltic = sea.group_by(time="year").len("count").with_columns(series=pl.lit("Baltic")).sort("time")
    return [
        Case("CENIPA incidents in 3 states", busiest, (66, 102, 138, 174), memory=60),
        Case("British coal mines", yearly("coal.csv", "disasters"), (*range(15, 106, 10),), 5),
        Case("World air crashes", yearly("crashes_by_year.csv", "crashes"), (*range(12, 43, 3),), 3),
        Case("Baltic shipping", baltic, (*range(10, 33, 2),), 2),
        Case("German road users", german_road_users(), (4, 5, 6, 7), 1, True),
    ]


def calm_world(random, wanders):
    """Returns weekly counts, with their means and dispersion, after Noufaily et al. (2013)."""
    week = np.arange(WEEKS)
    cycle = random.uniform(0, 0.6) * np.cos(2 * np.pi * (week / 52 + random.random()))
    wander = random.normal(0, 0.015 * wanders, WEEKS).cumsum()
    mean = np.exp(random.uniform(0, 4) + cycle + random.normal(0, 0.05) * week / 52 + wander)
    dispersion = random.choice([1.01, 1.5, 2, 3])
    return random.negative_binomial(mean / (dispersion - 1), 1 / dispersion), mean, dispersion


def outbreak_world(seed):
    """Returns weekly counts and the weeks of the last year's outbreak.

    Two earlier outbreaks are there to raise the bar. Every second world also wanders.
    """
    random = np.random.default_rng(seed)
    counts, mean, dispersion = calm_world(random, seed % 2)
    for start in [
        *random.integers(52, WEEKS - WATCHED - 10, 2),
        random.integers(WEEKS - WATCHED, WEEKS - 10),
    ]:
        cases = max(random.poisson(random.uniform(2, 10) * np.sqrt(dispersion * mean[start])), 1)
        weeks = start + np.minimum(random.lognormal(0.5, 0.5, cases).astype(int), 9)
        counts += np.bincount(weeks, minlength=WEEKS)
    return counts, np.arange(weeks.min(), weeks.max() + 1)

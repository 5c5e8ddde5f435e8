"""How often the 95% intervals of `rates` hold the true value, in simulated data.

python -m benchmarks.rate_coverage [REPEATS]
"""

import sys
from itertools import groupby

import numpy as np
import polars as pl

from harness.real_data import SHARED
from harness.series import wandering
from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.question import RatesQuestion

GROUPS, PERIODS = 12, 30


def counts(shape):
    """Events for rates and exposures; a lower shape is more overdispersed, and None is Poisson."""

    def draw(random, rate):
        size = random.lognormal(1, 0.7, len(rate))
        noise = 1 if shape is None else random.gamma(shape, 1 / shape, len(rate))
        return random.poisson(rate * size * noise), size

    return "exposure", draw


def proportions(correlation):
    def draw(random, rate):
        size = np.ceil(random.lognormal(3, 1, len(rate))).astype(int)
        strength = 1 / correlation - 1 if correlation else None
        chance = rate if strength is None else random.beta(rate * strength, (1 - rate) * strength)
        return random.binomial(size, chance), size

    return "trials", draw


def holds(bands, truth):
    return [band.lower <= value <= (band.upper or np.inf) for band, value in zip(bands, truth, strict=True)]


def by_group(random, process, level, rows):
    denominator, draw = process
    truth, group = level * np.linspace(0.5, 1.5, GROUPS), np.repeat(np.arange(GROUPS), rows)
    events, size = draw(random, truth[group])
    table = pl.DataFrame({"group": group, "events": events, "size": size})
    answer = rates(table, RatesQuestion(events="events", by=["group"], **{denominator: "size"}))
    return np.mean(holds(answer.data, truth))


def over_time(random, process, level, rows):
    """The coverage of each period's rate, of the trend and of the change."""
    denominator, draw = process
    truth = level * np.exp(0.4 * np.sin(np.linspace(0, 5, PERIODS)))
    year = np.repeat(np.arange(PERIODS), rows)
    events, size = draw(random, truth[year])
    table = pl.DataFrame({"year": year, "events": events, "size": size})
    data = rates(table, RatesQuestion(events="events", time="year", **{denominator: "size"})).data
    trends, changes = [row.trend for row in data], [row.change for row in data[1:]]
    return [
        np.mean(holds(*pair)) for pair in ((data, truth), (trends, truth), (changes, truth[1:] / truth[:-1]))
    ]


CASES = {
    "Poisson": (counts(None), 10),
    "Negative binomial, shape 5": (counts(5), 10),
    "Negative binomial, shape 1": (counts(1), 10),
    "Negative binomial, shape 1, rare events": (counts(1), 0.3),
    "Binomial": (proportions(0), 0.3),
    "Beta-binomial, correlation 0.1": (proportions(0.1), 0.3),
    "Beta-binomial, correlation 0.6": (proportions(0.6), 0.5),
}


def swings(random, periods, rows, wander, ratio):
    """Returns how much of the truth the trend and the rates hold, and whether no level line fits the band."""
    truth, year = 100 * np.geomspace(1, ratio, periods), np.repeat(np.arange(periods), rows)
    events = random.poisson((truth * np.exp(wandering(random, periods, *wander)))[year])
    data = rates(
        pl.DataFrame({"year": year, "events": events}), RatesQuestion(events="events", time="year")
    ).data
    bands = [row.trend for row in data]
    return np.mean(holds(bands, truth)), np.mean(holds(data, truth)), is_confident(bands)


def is_confident(bands):
    return max(band.lower for band in bands) > min(band.upper for band in bands)


SWINGS = {
    "40 years, correlation 0.7, SD 20%": (40, 1, (0.7, 0.2)),
    "20 years, correlation 0.5, SD 15%": (20, 1, (0.5, 0.15)),
    "120 periods, correlation 0.9, SD 20%": (120, 1, (0.9, 0.2)),
    "15 years of 30 rows that share shocks of 12%": (15, 30, (0, 0.12)),
    "30 years of a random walk, steps of 8%": (30, 1, (1, 0.08)),
    "100 periods of a random walk, steps of 5%": (100, 1, (1, 0.05)),
    "15 independent years": (15, 1, (0, 0)),
}


def print_swings(repeats):
    random = np.random.default_rng(2)
    print("| Series | Trend holds | Rate holds | False trend | Halving found |\n|---|---|---|---|---|")
    for name, case in SWINGS.items():
        level, halving = (
            np.mean([swings(random, *case, ratio) for _ in range(repeats)], axis=0) for ratio in (1, 0.5)
        )
        print(
            f"| {name} | {' | '.join(f'{100 * share:.0f}' for share in (*level, halving[2]))} |", flush=True
        )


def print_real():
    """Deaths a mile fell nearly everywhere, but few states kept gaining on the nation or falling behind."""
    table = pl.read_csv(SHARED / "data/us_seatbelt_laws.csv")
    table = table.with_columns(
        expected=pl.col("miles") * (pl.col("deaths").sum() / pl.col("miles").sum()).over("year")
    )
    for exposure in ("miles", "expected"):
        question = RatesQuestion(events="deaths", exposure=exposure, by=["state", "year"])
        series = groupby(rates(table, question).data, lambda row: row.group["state"])
        found = [is_confident([row.trend for row in rows]) for _, rows in series]
        print(f"Deaths over {exposure}: a trend in {sum(found)} of {len(found)} states")


def main(repeats):
    random = np.random.default_rng(1)
    print("| Rows | Groups of 3 | of 10 | of 100 | Years of 1 row: rate, trend, change | Years of 20 rows |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        designs = [(by_group, 3), (by_group, 10), (by_group, 100), (over_time, 1), (over_time, 20)]
        shares = [
            np.mean([run(random, *case, rows) for _ in range(repeats)], axis=0) for run, rows in designs
        ]
        cells = [", ".join(f"{100 * share:.0f}" for share in np.atleast_1d(each)) for each in shares]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print_swings(repeats)
    if SHARED.exists():
        print_real()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)

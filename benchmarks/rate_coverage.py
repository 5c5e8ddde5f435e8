"""How often the 95% intervals of `rates` hold the true value, in simulated data.

python -m benchmarks.rate_coverage [REPEATS]
"""

import sys

import numpy as np
import polars as pl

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


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)

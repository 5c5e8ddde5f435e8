"""Times to an event with a known hazard, for tests and benchmarks."""

import numpy as np
import polars as pl

HAZARD_RATIO = 2.0
# Each draws the time from the factor by which the hazard is multiplied. Only the first two are Weibull.
HAZARDS = {
    "level": lambda rng, rate: rng.exponential(1 / rate),
    "rising": lambda rng, rate: rng.exponential(1 / rate) ** (1 / 2.5),
    # Early failures compete with wearing out.
    "bathtub": lambda rng, rate: np.minimum(
        rng.exponential(1 / (0.3 * rate)) ** 2, 1.5 * rng.exponential(1 / rate) ** (1 / 5)
    ),
    # A log-logistic baseline, which peaks early and then falls.
    "humped": lambda rng, rate: 0.7 * np.expm1(rng.exponential(1 / rate)) ** (1 / 3),
}


def follow_up(rng, hazard, rows, longest=4.0, sites=10, site_sd=0.0):
    """`treated` doubles the hazard. Entry is staggered, so follow-up ends at a time up to `longest`."""
    treated, age, site = rng.integers(0, 2, rows), rng.normal(size=rows), np.arange(rows) % sites
    log_rate = np.log(HAZARD_RATIO) * (treated - 0.5) + 0.3 * age + rng.normal(0, site_sd, sites)[site]
    times, ends = HAZARDS[hazard](rng, np.exp(log_rate)), rng.uniform(0, longest, rows)
    return pl.DataFrame(
        {
            "time": np.minimum(times, ends),
            "censored": times > ends,
            "treated": treated,
            "age": age,
            "site": site,
            "true_time": times,
        }
    )


def inspected(table, every):
    """As if the event were only ever found at the next of some regular inspections."""
    time, censored = table["time"].to_numpy(), table["censored"].to_numpy()
    start = np.floor(time / every) * every
    return table.with_columns(
        time=start, end=start + every, code=np.where(censored, "right", "interval")
    ).filter(~censored | (start > 0))

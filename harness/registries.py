"""Simulated registries with gaps, and simulated surveys of a population, whose truths are known."""

import numpy as np
import polars as pl
from scipy.special import expit


def with_gaps(table, **gaps):
    return table.with_columns(
        table[name].clone().scatter(np.flatnonzero(gap), None) for name, gap in gaps.items()
    )


def by_outcome(rng, y, strength=3.0):
    """Marks about two rows in five, and above all those whose outcome is far from the middle."""
    far = np.abs(y - np.median(y)) / y.std()
    return rng.random(len(y)) < expit(strength * (far - 0.9))


def population(rng, strata=6, clusters=60, regions=20):
    """Counties of 200 to 1,000 occupants, which differ in their risk, belt use and the belts' effect."""
    count = strata * clusters
    county = np.repeat(np.arange(count), rng.integers(200, 1000, count))
    stratum, rows = county // clusters, len(county)
    speed = rng.normal(0, 0.5, count)[county] + rng.normal(size=rows)
    belted = rng.random(rows) < expit(rng.normal(0.5, 0.6, count)[county])
    rural, region = (rng.random(count) < 0.4)[county], rng.integers(regions, size=rows)
    shared = rng.normal(0, 0.4, count)[county] + 0.1 * stratum + rng.normal(0, 0.5, regions)[region]
    eta = (
        -2.5
        + 0.6 * speed
        + 0.15 * speed**2
        - rng.normal(0.8, 0.3, count)[county] * belted
        + 0.4 * rural
        + shared
    )
    columns = {"stratum": stratum, "county": county, "region": region, "speed": speed, "belted": belted}
    return pl.DataFrame(columns | {"rural": rural, "hurt": (rng.random(rows) < expit(eta)).astype(int)})


def survey_of(rng, people, counties=5, share=0.06):
    """Draws so many counties in each stratum, and within them the hurt at four times the rate of the rest."""
    firsts = people.group_by("stratum").agg(pl.col("county").unique().sort()).sort("stratum")["county"]
    drawn = np.concatenate([rng.choice(each, counties, replace=False) for each in firsts])
    rows = people.filter(pl.col("county").is_in(drawn.tolist()))
    chance = share * np.where(rows["hurt"], 4, 1) * np.where(rows["belted"], 0.7, 1.3)
    weight = len(firsts[0]) / counties / chance
    return rows.with_columns(weight=weight).filter(rng.random(rows.height) < chance)


DESIGN = {"weights": "weight", "strata": "stratum", "clusters": "county"}


def sandwich(x, y, weights, stratum, cluster):
    """The weighted logistic regression's estimates and design-based SEs, by Binder's (1983) closed form."""
    slopes = np.zeros(x.shape[1])
    for _ in range(30):
        chance = expit(x @ slopes)
        bread = np.linalg.inv(x.T * (weights * chance * (1 - chance)) @ x)
        slopes += bread @ x.T @ (weights * (y - chance))
    return slopes, np.sqrt(design_variance(x * (weights * (y - chance))[:, None] @ bread, stratum, cluster))


def design_variance(influences, stratum, cluster):
    variance = 0
    for each in np.unique(stratum):
        own = np.array(
            [
                influences[(stratum == each) & (cluster == c)].sum(axis=0)
                for c in np.unique(cluster[stratum == each])
            ]
        )
        variance = variance + len(own) * own.var(axis=0, ddof=1)
    return variance

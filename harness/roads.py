"""Road segments whose true crash rates are known, and regressions fitted to them in this process."""

import numpy as np
import polars as pl

from harness.running import fitted

FORMULA = "crashes ~ log(aadt) + fast + offset(log(km))"


def segments(rng, sites=400, years=3, rate=0.7, lasting=0.35, passing=0.0, bend=np.zeros_like):
    """Returns a row for each site and year, and each site's true excess.

    `lasting` and `passing` are the variances of a site's own gamma factor and of a year's. `bend` takes the
    standardised log of the traffic, and is added to the log of the mean.
    """

    def factors(variance, count):
        return rng.gamma(1 / variance, variance, count) if variance else np.ones(count)

    site = np.repeat(np.arange(sites), years)
    z = rng.normal(size=sites)[site] + rng.normal(0, 0.05, len(site))
    km, fast = rng.lognormal(0, 0.5, sites).round(2)[site], rng.integers(0, 2, sites)[site]
    usual, own = rate * km * np.exp(0.6 * z - 0.3 * fast + bend(z)), factors(lasting, sites)
    columns = {
        "site": site,
        "aadt": np.exp(8.5 + 0.7 * z).round(),
        "km": km,
        "fast": fast,
        "crashes": rng.poisson(usual * own[site] * factors(passing, len(site))),
    }
    return pl.DataFrame(columns), np.bincount(site, usual) * (own - 1)


def regression(table, formula=FORMULA, family="negbinomial", seed=1, chains=2, draws=400, **options):
    return fitted(table, seed, {"chains": chains, "draws": draws}, formula=formula, family=family, **options)

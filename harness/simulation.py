"""Tables with a known structure, for any family."""

import numpy as np
import polars as pl
from scipy.sparse.csgraph import connected_components

from riskfit.model.censoring.bounds import KINDS, Bounds
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted
from riskfit.model.families.links import LINKS
from riskfit.model.spec import RegressionSpec

EXTRAS = {"shape": 2.0, "phi": 6.0, "sigma": 0.6, "nu": 5.0, "zi": 0.25, "oi": 0.25, "hu": 0.3}
THRESHOLDS = np.array([-0.7, 0.4, 1.5])
KNOTS = (-1.0, 0.0, 0.5)


def predictors(rng, rows, groups=6, crossed=4):
    """Numbers x and z, a factor f, groups g and h that cross, `sub` within g, trials n and exposure t."""

    def balanced(count):
        return rng.permutation(np.arange(rows) % count)

    return pl.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.normal(1, 1, rows),
            "f": np.array(["a", "b", "c"])[balanced(3)],
            "g": balanced(groups),
            "h": balanced(crossed),
            "sub": balanced(3),
            "n": rng.integers(3, 25, rows),
            "t": rng.uniform(0.5, 2, rows),
        }
    )


def with_response(rng, table, family, eta, link=None, **extras):
    """The table with a column y. `extras` replace the usual values of the family's other parameters."""
    record = FAMILIES[family]
    on_links = {e.name: LINKS[e.link].forward(np.asarray((EXTRAS | extras)[e.name])) for e in record.extras}
    trials = table["n"].to_numpy() if record.support == "successes" else np.ones(len(table))
    with np.errstate(all="ignore"):
        y = record.sample(rng, Predicted(link or record.links[0], eta, on_links, trials, THRESHOLDS, KNOTS))
    return table.with_columns(y=y.astype(np.int64) if record.is_discrete else y)


def inspections(rng, y):
    """Gives each row a kind of censoring, and two limits from among the other rows' outcomes."""
    low, high = np.sort(rng.permuted(np.stack([y, y]), axis=1), axis=0)
    return rng.choice(["left", "right", "interval"], len(y)), low, high


def recorded(y, kind, low, high):
    """What those inspections learn of these outcomes."""
    cases = [
        (kind == "left") & (y <= low),
        (kind == "right") & (y > high),
        (kind == "interval") & (low < y) & (y <= high),
    ]
    return Bounds(np.select(cases, [-np.inf, high, low], y), np.select(cases, [low, np.inf, high], y))


def with_censoring(rng, table):
    """Hides some of y, as `cens(code, end)` reads it."""
    y = table["y"].to_numpy().astype(float)
    bounds = recorded(y, *inspections(rng, y))
    return table.with_columns(y=bounds.limit, end=bounds.stand_ins(False), code=np.take(KINDS, bounds.kind))


def spec_for(family, terms, added=None, **options):
    support = FAMILIES[family].support
    levels = {"levels": list(range(len(THRESHOLDS) + 1))} if support == "ordered" else {}
    response = "y | trials(n)" if support == "successes" else f"y | {added}" if added else "y"
    return RegressionSpec(formula=f"{response} ~ {terms}", family=family, **levels, **options)


def road_network(sites, seed=0, years=5):
    """About two crashes a site-year, with a site SD of 0.5 and a negative binomial shape of 8."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), years)
    aadt = (rng.lognormal(9, 0.7, sites)[site] * rng.lognormal(0, 0.05, len(site))).round()
    lanes, km = rng.choice([2, 2, 3, 4], sites)[site], rng.lognormal(0, 0.5, sites).round(3)[site]
    mean = 1.45 * km * np.exp(0.6 * (np.log(aadt) - 9) + 0.05 * (lanes - 3) + rng.normal(0, 0.5, sites)[site])
    crashes = rng.poisson(mean * rng.gamma(8, 1 / 8, len(site)))
    return pl.DataFrame({"site": site, "aadt": aadt, "lanes": lanes, "km": km, "crashes": crashes})


def island_graph():
    """Pairs among 24 areas: a lone pair, a grid of 4 × 4, a road of four, and two islands."""
    grid = 2 + np.arange(16).reshape(4, 4)
    left = [0, *grid[:, :-1].ravel(), *grid[:-1].ravel(), 18, 19, 20, 22, 23]
    right = [1, *grid[:, 1:].ravel(), *grid[1:].ravel(), 19, 20, 21, None, None]
    return pl.DataFrame({"area": left, "neighbour": right}, {"area": pl.Int64, "neighbour": pl.Int64})


def bym2_covariance(pairs, rho):
    """The covariance of `bym2()` with an SD of 1, by dense algebra, for areas numbered from 0."""
    count = pairs.max_horizontal().max() + 1
    touches = np.zeros((count, count))
    touches[tuple(pairs.drop_nulls().to_numpy().T)] = 1
    touches += touches.T
    smooth, parts = np.eye(count), connected_components(touches)[1]
    for part in np.flatnonzero(np.bincount(parts) > 1):
        own = np.ix_(parts == part, parts == part)
        field = np.linalg.pinv(np.diag(touches[own].sum(axis=1)) - touches[own], 1e-10)
        smooth[own] = field / np.exp(np.log(field.diagonal()).mean())
    return rho * smooth + (1 - rho) * np.eye(count)

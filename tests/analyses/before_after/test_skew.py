import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit

from riskfit.analyses.before_after.impact import read_impact
from riskfit.analyses.before_after.job import BEFORE_AFTER
from riskfit.analyses.before_after.panel import BeforeAfterSpec
from riskfit.analyses.before_after.skew import SKEWS, log_density
from riskfit.engine.pointwise import shifted_sums
from riskfit.jobs import Sampler, Task
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted

SITES, CHOSEN_FROM = 1000, 4
SPEC = BeforeAfterSpec(formula="crashes ~ 1", site="site", time="year", treated="treated", family="poisson")


@pytest.mark.parametrize("skew", SKEWS)
def test_the_density_is_a_log_gammas_with_the_given_mean_and_sd(skew):
    z = np.linspace(-2, 2, 9)
    known = stats.norm() if abs(skew) < 0.01 else stats.loggamma(skew**-2)
    expected = known.logpdf(known.mean() + np.sign(skew) * z * known.std()) + np.log(known.std() / 2)
    assert log_density(0.3 + 2 * z, skew, 0.3, np.log(2)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("poisson", lambda eta, _: stats.poisson(np.exp(eta))),
        ("negbinomial", lambda eta, shape: stats.nbinom(shape, shape / (shape + np.exp(eta)))),
        ("binomial", lambda eta, _: stats.binom(9, expit(eta))),
        ("beta_binomial", lambda eta, phi: stats.betabinom(9, phi * expit(eta), phi * expit(-eta))),
    ],
)
def test_a_shift_moves_each_sites_likelihood_as_the_textbook_says(name, known):
    random, family, edges = np.random.default_rng(0), FAMILIES[name], np.array([0, 1, 5, 7])
    y, eta, shifts = (
        np.array([3, 0, 9, 1, 0, 4, 2]),
        random.normal(size=(7, 45)),
        random.normal(size=(2, 3, 45)),
    )
    spread = random.normal(1, 1, 45)
    extras = {extra.name: spread for extra in family.extras}
    found = shifted_sums(
        family, y, Predicted(family.links[0], eta, extras, np.full((7, 1), 9)), edges, shifts
    )
    densities = known(eta + shifts.repeat(np.diff(edges), axis=1), np.exp(spread)).logpmf(y[:, None])
    expected = np.add.reduceat(densities, edges[:-1], axis=1)
    assert found[1] - found[0] == pytest.approx(expected[1] - expected[0], abs=1e-8)


def expected_without(counts, population):
    """Empirical Bayes, given the family of the sites' risks: maximum likelihood on a fine, fixed grid."""
    before, after = counts.T
    chosen, risks = before >= CHOSEN_FROM, np.exp(np.linspace(-12, 4, 200))
    seen, repeats = np.unique([before, np.where(chosen, -1, after)], axis=1, return_counts=True)
    first, second = seen[:, :, None]

    def joint(logs):
        spread, level, later = np.exp(logs)
        prior = population(spread).pdf(risks) * risks
        following = np.where(second < 0, 1, stats.poisson.pmf(second, later * risks))
        return prior / prior.sum() * stats.poisson.pmf(first, level * risks) * following

    best = optimize.minimize(lambda logs: -repeats @ np.log(joint(logs).sum(axis=1)), np.zeros(3)).x
    means = np.exp(best[2]) * joint(best) @ risks / joint(best).sum(axis=1)
    return (repeats * means)[seen[1] < 0].sum()


def gamma(spread):
    return stats.gamma(spread**-2, scale=spread**2)


@pytest.mark.parametrize(("right", "wrong"), [(gamma, stats.lognorm), (stats.lognorm, gamma)])
def test_the_worst_sites_fall_back_as_far_as_the_shape_of_their_population_says(right, wrong):
    random = np.random.default_rng(0)
    counts = random.poisson(right(0.9).rvs((SITES, 1), random), (SITES, 2))
    site, year = np.indices(counts.shape)
    columns = {
        "site": site,
        "year": year,
        "crashes": counts,
        "treated": (counts[:, :1] >= CHOSEN_FROM) * year,
    }
    table = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    found = read_impact(BEFORE_AFTER.run(Task(table, SPEC, Sampler(seed=1, chains=2)))).expected_without.mean
    truth, mistaken = expected_without(counts, right), expected_without(counts, wrong)
    assert abs(found - truth) < abs(mistaken - truth) / 2

"""Each family's log density from its textbook definition, in as many digits as the tails need."""

import itertools
from functools import cache

import mpmath as mp

from riskfit.model.families import FAMILIES

FAMILY_LINKS = [(name, link) for name, family in FAMILIES.items() for link in family.links]
# (y, trials); for an ordered response, the level and the top level.
RESPONSES = {
    "binary": [(0, 1), (1, 1)],
    "successes": [(0, 7), (3, 7), (7, 7), (4000, 100_000)],
    "count": [(0, 1), (1, 1), (9, 1), (250_000, 1)],
    "real": [(-3.5, 1), (1200.0, 1)],
    "positive": [(1e-6, 1), (2.5, 1), (4e7, 1)],
    "ordered": [(0, 2), (1, 2), (2, 2)],
}
# Of a flexible baseline, whose points hold its two thresholds.
KNOTS = (-1.0, 2.0)
_CDFS = {
    "logit": lambda x: 1 / (1 + mp.exp(-x)),
    "probit": mp.ncdf,
    "cloglog": lambda x: -mp.expm1(-mp.exp(x)),
}
_SURVIVALS = {
    "logit": lambda x: 1 / (1 + mp.exp(x)),
    "probit": lambda x: mp.ncdf(-x),
    "cloglog": lambda x: mp.exp(-mp.exp(x)),
}
precise = mp.workdps(80)


def points(name, link, far):
    """Values of eta and then of the extras on their link scales, or of the two thresholds."""
    family = FAMILIES[name]
    etas = [-45, -9, -0.3, 2, 41] if far else [-7, -0.3, 1.7] if link != "logit" else [-15, -0.3, 12]
    if family.support == "ordered" or family.has_baseline:
        return [(eta, *cuts) for eta in etas for cuts in [(-0.5, 1.0), (0.2, 0.201)]]
    if name == "weibull":
        # Any steeper, and the cumulative hazard is past what a double holds.
        return list(itertools.product(etas, [-7, -1, 0.7, 2] if far else [-1.5, 0.5]))
    if name == "com_poisson" and far:
        # On both sides of each change of method, and where two counts share all the mass.
        edges = [
            (3.39, -0.1),
            (3.41, -0.1),
            (5.0, -2.3),
            (5.02, -2.3),
            (6, 5.5),
            (6, 5.7),
            (10.8, 6),
            (10.8, 13),
        ]
        return [*itertools.product([-45, -9, -0.3, 2], [-14, 0.7, 2.5, 27]), *edges]
    if link == "cloglog":
        etas = [min(eta, 6) for eta in etas]
    ranges = {"nu": [-12, 1, 7], "sigma": [-9, 0.3, 12]} | {
        each: [-30, 0.4, 25] for each in ("zi", "oi", "hu")
    }
    values = [ranges.get(extra.name, [-14, 0.7, 2.5, 27]) if far else [-3, 2.5] for extra in family.extras]
    return list(itertools.product(etas, *values))


@cache
def com_poisson_terms(eta, log_excess):
    """The shape, and the log rate and log normaliser that give the mean, by brute force."""
    mu, shape = mp.exp(eta), mp.mpf("0.1") + mp.exp(log_excess)
    reach = int(12 * mp.sqrt((mu + 1) / shape) + 30 / shape + 3)
    counts = range(max(int(mu) - reach, 0), int(mu) + reach)
    factorials = [shape * mp.loggamma(k + 1) for k in counts]
    log_rate = shape * mp.log(int(mu) + 1) + mp.log(mu / (int(mu) + 1))
    for _ in range(200):
        terms = [mp.exp(k * log_rate - factorial) for k, factorial in zip(counts, factorials, strict=True)]
        total, first, second = (mp.fdot(terms, [k**power for k in counts]) for power in range(3))
        step = mp.log(mu * total / first) / (second / first - first / total)
        if abs(step) < 1e-45:
            return shape, log_rate, mp.log(total)
        log_rate += max(min(step, 1), -1)
    raise AssertionError


def _count(kernel, link, y, n, eta, dispersion):
    if kernel == "com_poisson":
        shape, log_rate, log_total = com_poisson_terms(eta, dispersion)
        return y * log_rate - shape * mp.loggamma(y + 1) - log_total
    if kernel == "poisson":
        return y * eta - mp.exp(eta) - mp.loggamma(y + 1)
    if kernel == "negbinomial":
        mu, k = mp.exp(eta), mp.exp(dispersion)
        ways = mp.loggamma(y + k) - mp.loggamma(k) - mp.loggamma(y + 1)
        return ways - k * mp.log1p(mu / k) - y * mp.log1p(k / mu)
    p, q, ways = _CDFS[link](eta), _SURVIVALS[link](eta), mp.log(mp.binomial(n, y))
    if kernel == "binomial":
        return ways + y * mp.log(p) + (n - y) * mp.log(q)
    a, b = p * mp.exp(dispersion), q * mp.exp(dispersion)
    rising = [mp.loggamma(x + count) - mp.loggamma(x) for x, count in [(a, y), (b, n - y), (a + b, n)]]
    return ways + rising[0] + rising[1] - rising[2]


def _ordered(link, y, eta, first, second):
    lower, upper = [(None, first), (first, second), (second, None)][y]
    if lower is None:
        return mp.log(_CDFS[link](upper - eta))
    if upper is None:
        return mp.log(_SURVIVALS[link](lower - eta))
    if lower > eta:
        return mp.log(_SURVIVALS[link](lower - eta) - _SURVIVALS[link](upper - eta))
    return mp.log(_CDFS[link](upper - eta) - _CDFS[link](lower - eta))


def _hazard(name, y, eta, first, second=None):
    """The cumulative hazard, and the slope of its logarithm by that of the time."""
    if name == "weibull":
        shape = mp.exp(first)
        return (y * mp.gamma(1 + 1 / shape) / mp.exp(eta)) ** shape, shape
    slope = (second - first) / (KNOTS[1] - KNOTS[0])
    return mp.exp(first + slope * (mp.log(y) - KNOTS[0]) - eta), slope


def _tails(name, link, y, eta, *extras):
    """P(Y <= y) and P(Y > y), each worked out by itself."""
    family, mu = FAMILIES[name], mp.exp(eta) if link == "log" else eta
    if family.log_hazard_ratio:
        hazard = _hazard(name, y, eta, *extras)[0]
        return -mp.expm1(-hazard), mp.exp(-hazard)
    if family.kernel == "gaussian":
        z = ((mp.log(y) if name == "lognormal" else y) - mu) / mp.exp(extras[0])
        return mp.ncdf(z), mp.ncdf(-z)
    if name == "gamma":
        shape = mp.exp(extras[0])
        return (
            mp.gammainc(shape, *ends, regularized=True) for ends in [(0, shape * y / mu), (shape * y / mu,)]
        )
    below = mp.fsum(mp.exp(exact_log_density(name, link, k, 1, (eta, *extras))) for k in range(y + 1))
    if below < 1 - mp.mpf(10) ** -20:
        return below, 1 - below
    return below, mp.fsum(
        mp.exp(exact_log_density(name, link, k, 1, (eta, *extras))) for k in range(y + 1, y + 80)
    )


def exact_log_probability(name, link, lower, upper, point):
    """Of an outcome above `lower` and at most `upper`, either of which may be None."""
    start, end = (
        None if y is None else tuple(_tails(name, link, y, *map(mp.mpf, point))) for y in (lower, upper)
    )
    if start is None or end is None:
        return mp.log(start[1] if start else end[0])
    if FAMILIES[name].is_discrete:
        return mp.log(
            mp.fsum(mp.exp(exact_log_density(name, link, k + 1, 1, point)) for k in range(lower, upper))
        )
    return mp.log(start[1] - end[1] if start[1] < 0.5 else end[0] - start[0])


def exact_log_density(name, link, y, n, point):
    family = FAMILIES[name]
    eta, *extras = map(mp.mpf, point)
    if family.log_hazard_ratio:
        hazard, slope = _hazard(name, y, eta, *extras)
        return mp.log(slope * hazard / y) - hazard
    if name == "sratio":
        stop = _CDFS[link](extras[y] - eta) if y < len(extras) else 1
        return mp.log(stop * mp.fprod(_SURVIVALS[link](each - eta) for each in extras[:y]))
    if family.support == "ordered":
        return _ordered(link, y, eta, *extras)
    if family.is_discrete:
        base = _count(family.kernel, link, y, n, eta, extras[0] if extras else None)
        if family.zeros == "plain":
            return base
        zero, kept = _CDFS["logit"](extras[-1]), _SURVIVALS["logit"](extras[-1])
        if family.zeros == "inflated":
            return mp.log(zero * (y == (n if name.startswith("one_") else 0)) + kept * mp.exp(base))
        none = _count(family.kernel, link, 0, n, eta, extras[0])
        return mp.log(kept) + base - mp.log(-mp.expm1(none)) if y else mp.log(zero)
    mu, scale = mp.exp(eta) if link == "log" else eta, mp.exp(extras[0])
    if name == "gamma":
        return scale * mp.log(scale * y / mu) - scale * y / mu - mp.loggamma(scale) - mp.log(y)
    if name == "student":
        nu = 1 + mp.exp(extras[1])
        constant = -mp.log(mp.beta(nu / 2, 0.5) * mp.sqrt(nu) * scale)
        return constant - (nu + 1) / 2 * mp.log1p(((y - mu) / scale) ** 2 / nu)
    value, jacobian = (mp.log(y), y) if name == "lognormal" else (y, 1)
    return -(((value - mu) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi) * jacobian)


def exact_gradient(name, link, y, n, point, function=exact_log_density):
    step = mp.mpf(10) ** -25

    def moved(at, by):
        return function(name, link, y, n, [x + by * (i == at) for i, x in enumerate(point)])

    return [float((moved(at, step) - moved(at, -step)) / (2 * step)) for at in range(len(point))]

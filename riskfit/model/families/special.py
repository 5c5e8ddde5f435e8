"""Special functions that stay accurate far into the tails."""

import numpy as np
from scipy.special import betainc, betaincinv, expit, gammainc, gammaincc, gammaln, hyp1f1

from riskfit.arrays import Bools, Floats, Ints

# Above this, lgamma(a + n) - lgamma(a) loses digits to cancellation and Stirling's series is exact.
_LARGE = 1e4
# A tail below this is near to underflow, and is worked out from the density.
LEAST_TAIL = 1e-250
_FEWEST_TABULATED = 1000
_TERMS_PER_GAMMA = 4  # that can be summed in the time of one gamma function


def softplus(x: Floats) -> Floats:
    """log(1 + exp(x)), several times faster than `np.logaddexp`."""
    # numpy's `copysign` and `maximum` each take as long as `exp`, where one argument is a scalar.
    small = np.abs(x, out=np.empty(np.shape(x)))
    np.log1p(np.exp(np.negative(small, out=small), out=small), out=small)
    return np.add(small, np.asarray(x).clip(0.0, np.inf), out=small)


def log1m_exp(x: Floats) -> Floats:
    """log(1 - exp(x)) for x <= 0."""
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _small_counts(n: Floats, cells: int) -> Ints | None:
    """Returns the counts as positions, if a table up to the largest is well under `cells` long."""
    if n.size < _FEWEST_TABULATED or not 0 <= n.min() <= n.max() < cells / 2:
        return None
    counts = n.astype(np.int64)
    return counts if (counts == n).all() else None


def log_factorial(n: Floats) -> Floats:
    if (counts := _small_counts(np.asarray(n), np.size(n))) is None:
        return gammaln(n + 1)
    return gammaln(np.arange(1, counts.max() + 2))[counts]


def _rising_ratios(log_a: Floats, most: int) -> Floats:
    """Returns `log_rising_ratio` for each count from zero to `most`, by summing its terms."""
    table = np.zeros((most + 1, len(log_a)))
    table[2:] = np.log1p(np.arange(1, most)[:, None] * np.exp(-np.maximum(log_a, -600)))
    table[2:] -= np.minimum(log_a + 600, 0)  # where 1 / a would overflow
    return table.cumsum(axis=0)


def log_rising_ratio(log_a: Floats, n: Floats) -> Floats:
    """log(a (a + 1) … (a + n - 1) / a^n), which tends to zero as `a` grows."""
    is_by_draw = n.ndim == 2 and log_a.ndim == 1
    if is_by_draw and n.shape[1] == 1 and n.size:
        # `a` varies by draw alone, so rows with equal counts share the work.
        distinct, position = np.unique(n[:, 0], return_inverse=True)
        if distinct[0] >= 0 and distinct[-1] <= _TERMS_PER_GAMMA * len(distinct) and not (distinct % 1).any():
            return _rising_ratios(log_a, int(distinct[-1]))[n[:, 0].astype(np.int64)]
        return log_rising_ratio(log_a[None, :], distinct[:, None])[position]
    if is_by_draw and len(log_a) == n.shape[1] and (counts := _small_counts(n, len(n))) is not None:
        return np.take_along_axis(_rising_ratios(log_a, counts.max()), counts, axis=0)
    if log_a.size == 1 and log_a.ndim <= n.ndim and (counts := _small_counts(n, n.size)) is not None:
        return _rising_ratios(log_a.ravel(), counts.max())[counts, 0]
    a = np.exp(np.minimum(log_a, 700))
    ratio = gammaln(a + n) - gammaln(a + 1) - (n - 1) * log_a
    if np.any(a > _LARGE):
        stirling = (a + n - 0.5) * np.log1p(n / a) - n + (1 / (a + n) - 1 / a) / 12
        ratio = np.where(a > _LARGE, stirling, ratio)
    return np.where(n == 0, 0.0, ratio)


def log_choose(n: Floats, k: Floats) -> Floats:
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


def both_tails(log_near: Floats, is_above: Bools) -> tuple[Floats, Floats]:
    """From the log of one tail, which is the upper where `is_above`, to those of the lower and upper."""
    log_far = log1m_exp(np.minimum(log_near, 0))
    return np.where(is_above, log_far, log_near), np.where(is_above, log_near, log_far)


def log_between(start: tuple[Floats, Floats], end: tuple[Floats, Floats]) -> Floats:
    """The log probability between two points, from the logs of their tails, taken in the nearer one."""
    is_high = start[1] < -0.7
    whole, cut = np.where(is_high, start[1], end[0]), np.where(is_high, end[1], start[0])
    return whole + log1m_exp(np.minimum(cut - whole, -1e-300))


def gamma_tails(shape: Floats, log_x: Floats) -> tuple[Floats, Floats]:
    """The logs of the lower and upper tails of a gamma distribution of scale 1."""
    shape, log_x = np.broadcast_arrays(shape, np.minimum(log_x, 700))
    x, near = np.exp(log_x), np.empty(shape.shape)
    is_above = x > shape + 1
    for tail, at in ((gammaincc, is_above), (gammainc, ~is_above)):
        near[at] = tail(shape[at], x[at])
    is_far = (near < LEAST_TAIL) | (x < LEAST_TAIL)
    np.log(near, out=near)
    if is_far.any():
        a, x, is_upper = shape[is_far], x[is_far], is_above[is_far]
        fraction = x + 41 - a
        for n in range(20, 0, -1):
            fraction = x + 2 * n - 1 - a + n * (a - n) / fraction
        ratio = np.where(is_upper, 1 / fraction, hyp1f1(1, a + 1, x * ~is_upper) / a)
        near[is_far] = a * log_x[is_far] - x - gammaln(a) + np.log(ratio)
    return both_tails(near, is_above)


def beta_cdf(alpha: Floats, beta: Floats, log_odds: Floats) -> Floats:
    """Returns the CDF at these log odds. A share near 1 is taken from the other end, so as not to round."""
    is_low = log_odds < 0
    near = betainc(np.where(is_low, alpha, beta), np.where(is_low, beta, alpha), expit(-np.abs(log_odds)))
    return np.where(is_low, near, 1 - near)


def beta_quantile(alpha: Floats | float, beta: Floats | float, share: Floats | float) -> Floats:
    # scipy 1.17's inverse can be out twofold where one shape is exactly 1,000 and the other is large.
    return betaincinv(alpha + 1e-9 * (alpha == 1000), beta + 1e-9 * (beta == 1000), share)

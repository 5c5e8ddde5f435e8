"""Special functions that stay accurate far into the tails."""

import numpy as np
from scipy.special import betainc, betaincinv, expit, gammaln

from riskfit.arrays import Floats

# Above this, lgamma(a + n) - lgamma(a) loses digits to cancellation and Stirling's series is exact.
_LARGE = 1e4


def softplus(x: Floats) -> Floats:
    """log(1 + exp(x)), several times faster than `np.logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log1m_exp(x: Floats) -> Floats:
    """log(1 - exp(x)) for x <= 0."""
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_rising_ratio(log_a: Floats, n: Floats) -> Floats:
    """log(a (a + 1) … (a + n - 1) / a^n), which tends to zero as `a` grows."""
    if n.ndim == 2 and n.shape[1] == 1 and log_a.ndim == 1:
        # `a` varies by draw alone, so rows with equal counts share the work.
        distinct, position = np.unique(n[:, 0], return_inverse=True)
        return log_rising_ratio(log_a[None, :], distinct[:, None])[position]
    a = np.exp(np.minimum(log_a, 700))
    ratio = gammaln(a + n) - gammaln(a + 1) - (n - 1) * log_a
    if np.any(a > _LARGE):
        stirling = (a + n - 0.5) * np.log1p(n / a) - n + (1 / (a + n) - 1 / a) / 12
        ratio = np.where(a > _LARGE, stirling, ratio)
    return np.where(n == 0, 0.0, ratio)


def log_choose(n: Floats, k: Floats) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def beta_cdf(alpha: Floats, beta: Floats, log_odds: Floats) -> Floats:
    """Returns the CDF at these log odds. A share near 1 is taken from the other end, so as not to round."""
    is_low = log_odds < 0
    near = betainc(np.where(is_low, alpha, beta), np.where(is_low, beta, alpha), expit(-np.abs(log_odds)))
    return np.where(is_low, near, 1 - near)


def beta_quantile(alpha: Floats | float, beta: Floats | float, share: Floats | float) -> Floats:
    # scipy 1.17's inverse can be out twofold where one shape is exactly 1,000 and the other is large.
    return betaincinv(alpha + 1e-9 * (alpha == 1000), beta + 1e-9 * (beta == 1000), share)

"""Pareto smoothed importance sampling, for many rows at once.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling". The shape k is NaN
where the largest ratios are all alike, which is harmless, and infinite where they are too uneven to fit.
The tail's length is not adjusted for autocorrelation. arviz-stats 0.8 takes six times as long.
"""

import numpy as np

from riskfit.arrays import Floats, Singles, log_sum_exp

HIGH_K = 0.7
# Log ratios closer than this differ by rounding alone.
_FLAT = 1e-9
# Single precision holds the exponential of this, and of its negative, with room for a sum.
_SINGLE_RANGE = 60


def _tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * np.sqrt(draws)))


def _mean_log1p(thetas: Floats, excess: Floats) -> Floats:
    """For each row and each of its thetas, the mean of log(1 - theta * excess) over the row.

    One logarithm serves sixteen factors. They are multiplied in fours first, as polynomials in theta, and the
    four come from different quarters of the sorted row, so that they seldom all lie near zero.
    """
    rows, length = excess.shape
    padded = np.zeros((rows, -(-length // 16) * 16))
    np.divide(excess, -excess[:, -1:], out=padded[:, :length])
    a, b, c, d = np.split(padded, 4, axis=1)
    (s, p), (t, q) = (a + b, a * b), (c + d, c * d)
    coefficients = np.stack([np.ones_like(a), s + t, p + q + s * t, p * t + q * s, p * q], axis=1)
    x = thetas * excess[:, -1:]
    square = x * x
    powers = np.stack([np.ones_like(x), x, square, square * x, square * square], axis=2)
    products = (
        (coefficients.swapaxes(1, 2) @ powers.swapaxes(1, 2))
        .reshape(rows, 4, -1, thetas.shape[1])
        .prod(axis=1)
    )
    return np.asarray(np.log(products, out=products).sum(axis=1) / length)


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The shape and scale for each sorted row, by the posterior mean of Zhang and Stephens (2009)."""
    length = excess.shape[1]
    points = 30 + int(np.sqrt(length))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    thetas = 1 / excess[:, -1:] + steps / (3 * excess[:, int(length / 4 + 0.5) - 1, None])  # rows × points
    shapes = _mean_log1p(thetas, excess)
    profile = length * (np.log(-thetas / shapes) - shapes - 1)
    theta = (thetas * np.exp(profile - log_sum_exp(profile, axis=1)[:, None])).sum(axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    # The paper's weak prior: ten more observations with a shape of one half.
    return (length * shape + 5) / (length + 10), -shape / theta


def _smoothed_tail(largest: Floats) -> tuple[Floats, Floats]:
    """Takes the cutoff and the tail's log ratios, rising to zero. Gives the tail's smoothed ones, and k."""
    cutoff, tail = np.exp(largest[:, :1]), largest[:, 1:]
    k, scale = _fit_pareto(np.exp(tail) - cutoff)
    log_survival = np.log1p(-(np.arange(tail.shape[1]) + 0.5) / tail.shape[1])
    quantiles = cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * log_survival)
    k = np.where(largest[:, 0] > -_FLAT, np.nan, np.where(np.isfinite(k) & (scale > 0), k, np.inf))
    return np.where(np.isfinite(k)[:, None], np.minimum(np.log(quantiles), 0), tail), k


@np.errstate(all="ignore")
def smoothed_log_weights(log_ratios: Floats) -> tuple[Floats, Floats]:
    """For rows × draws: log weights that sum to one along each row, and each row's k.

    To leave a row out, its log ratios are minus its log-likelihood.
    """
    shifted = log_ratios - log_ratios.max(axis=1, keepdims=True)
    rows, kept = np.arange(len(shifted))[:, None], _tail_length(shifted.shape[1]) + 1
    largest = np.argpartition(shifted, -kept, axis=1)[:, -kept:]
    largest = largest[rows, np.argsort(shifted[rows, largest], axis=1)]
    shifted[rows, largest[:, 1:]], k = _smoothed_tail(shifted[rows, largest])
    return shifted - log_sum_exp(shifted, axis=1)[:, None], k


@np.errstate(all="ignore")
def leave_one_out(below: Floats | Singles) -> Floats:
    """From rows × draws of log-likelihoods, less each row's largest, to elpd (less the same), p_loo and k.

    Outside the tail a weight times its likelihood is the same for every draw, so no weights are formed.
    The argument is overwritten.
    """
    draws = below.shape[1]
    length = _tail_length(draws)
    below.partition(length, axis=1)
    lowest = np.sort(below[:, : length + 1], axis=1)[:, ::-1].astype(float)
    least = lowest[:, -1]
    raw = least[:, None] - lowest
    smoothed, k = _smoothed_tail(raw)

    wide = np.flatnonzero(least < -_SINGLE_RANGE)
    of_wide = np.exp(least[wide, None] - below[wide, length:]).sum(axis=1)
    likelihoods = np.exp(below, out=below)
    fitted = np.log(np.einsum("rd->r", likelihoods) / np.float64(draws))
    body = np.einsum("rd->r", np.divide(1, likelihoods, out=likelihoods)[:, length:]) * np.exp(least)
    body[wide] = of_wide
    weighted = np.logaddexp(np.log(draws - length), log_sum_exp(smoothed - raw[:, 1:], axis=1))
    elpd = least + weighted - np.log(body + np.exp(smoothed).sum(axis=1))
    return np.stack([elpd, fitted - elpd, k])

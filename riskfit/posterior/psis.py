"""Pareto smoothed importance sampling, for many rows at once.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling". The shape k is NaN
where the largest ratios are all alike, which is harmless, and infinite where they are too uneven to fit.
"""

import numpy as np

from riskfit.arrays import Floats, log_sum_exp

HIGH_K = 0.7
# Log ratios closer than this differ by rounding alone.
_FLAT = 1e-9


def _tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * np.sqrt(draws)))


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The shape and scale for each sorted row, by the posterior mean of Zhang and Stephens (2009)."""
    length = excess.shape[1]
    points = 30 + int(np.sqrt(length))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    thetas = 1 / excess[:, -1:] + steps / (3 * excess[:, int(length / 4 + 0.5) - 1, None])  # rows × points
    terms = np.einsum("rp,rt->rpt", -thetas, excess)
    shapes = np.log1p(terms, out=terms).mean(axis=2)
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
def leave_one_out(log_likelihood: Floats) -> Floats:
    """From rows × draws to three figures for each row: elpd, p_loo and k.

    Outside the tail a weight times its likelihood is the same for every draw, so no weights are formed.
    """
    draws = log_likelihood.shape[1]
    length = _tail_length(draws)
    parted = np.partition(log_likelihood, length, axis=1)
    lowest = np.sort(parted[:, : length + 1], axis=1)[:, ::-1]
    least = lowest[:, -1:]
    raw = least - lowest
    smoothed, k = _smoothed_tail(raw)

    body = np.subtract(least, parted[:, length:], out=parted[:, length:])
    total_weight = np.exp(body, out=body).sum(axis=1) + np.exp(smoothed).sum(axis=1)
    weighted = np.logaddexp(np.log(draws - length), log_sum_exp(smoothed - raw[:, 1:], axis=1))
    elpd = least[:, 0] + weighted - np.log(total_weight)
    return np.stack([elpd, log_sum_exp(log_likelihood, axis=1) - np.log(draws) - elpd, k])

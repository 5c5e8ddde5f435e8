"""Pareto smoothed importance sampling, for many rows at once.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling". The shape k is NaN
where the largest ratios are all alike, which is harmless, and infinite where they are too uneven to fit.
The tail's length is not adjusted for autocorrelation.
`stan/pareto.cpp` fits the tails.
"""

import numpy as np

from riskfit.arrays import Floats, Singles, log_sum_exp
from riskfit.compiled import call_kernel

HIGH_K = 0.7
# Single precision holds the exponential of this, and of its negative, with room for a sum.
_SINGLE_RANGE = 60


def _tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * np.sqrt(draws)))


def _smoothed_tail(largest: Floats) -> tuple[Floats, Floats]:
    """Takes the cutoff and the tail's log ratios, rising to zero. Gives the tail's smoothed ones, and k."""
    smoothed, k = np.empty(largest[:, 1:].shape), np.empty(len(largest))
    call_kernel("smooth_tails", *smoothed.shape, np.ascontiguousarray(largest, float), smoothed, k)
    return smoothed, k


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

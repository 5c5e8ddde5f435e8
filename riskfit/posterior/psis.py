"""Pareto smoothed importance sampling, for many rows at once.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling". The shape k is NaN
where the largest ratios are all alike, which is harmless, and infinite where they are too uneven to fit.
The tail's length is not adjusted for autocorrelation.
`stan/pareto.hpp` fits the tails.
"""

import numpy as np

from riskfit.arrays import Floats, log_sum_exp
from riskfit.compiled import call_kernel

HIGH_K = 0.7


def tail_length(draws: int) -> int:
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
    rows, kept = np.arange(len(shifted))[:, None], tail_length(shifted.shape[1]) + 1
    largest = np.argpartition(shifted, -kept, axis=1)[:, -kept:]
    largest = largest[rows, np.argsort(shifted[rows, largest], axis=1)]
    shifted[rows, largest[:, 1:]], k = _smoothed_tail(shifted[rows, largest])
    return shifted - log_sum_exp(shifted, axis=1)[:, None], k


def leave_one_out(log_likelihoods: Floats) -> Floats:
    """From rows × draws of log-likelihoods to each row's elpd, p_loo and k."""
    (rows, draws), values = log_likelihoods.shape, np.ascontiguousarray(log_likelihoods, float)
    figures = np.empty((rows, 3))
    call_kernel("leave_one_out", rows, draws, tail_length(draws), values, figures)
    return figures.T

"""R-hat, effective sample sizes and Monte Carlo error, and what is asked of them.

The definitions are Stan's: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC".
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.estimates import sorted_quantile

# The engine aims for these, with no divergence.
TARGET_RHAT = 1.01
TARGET_ESS = 400
# A fit left past any of these has failed.
LIMIT_RHAT = 1.05
LIMIT_ESS = 100
LIMIT_DIVERGENT_SHARE = 0.01

# Autocorrelations nearly always end within this many lags, which halves the length of the transforms.
_FEW_LAGS = 40

# Series are brought to unit scale first, so single precision leaves six digits and halves the work.
Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Convergence:
    """One figure for each parameter.

    A parameter that never varies has NaN for R-hat and ESS, and is left out of the extremes.
    One with a draw that is not finite has an infinite R-hat and no effective draws.
    """

    rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse_mean: Floats

    @property
    def max_rhat(self) -> float:
        return float(np.fmax.reduce(self.rhat, initial=0))

    @property
    def min_ess_bulk(self) -> float:
        return float(np.fmin.reduce(self.ess_bulk, initial=np.inf))

    @property
    def min_ess_tail(self) -> float:
        return float(np.fmin.reduce(self.ess_tail, initial=np.inf))

    @property
    def min_ess(self) -> float:
        return min(self.min_ess_bulk, self.min_ess_tail)

    def with_constants_stuck(self) -> "Convergence":
        """Treats draws that never vary as a sampler that could not move, as suits continuous parameters."""
        bulk, tail = np.nan_to_num(self.ess_bulk), np.nan_to_num(self.ess_tail)
        return Convergence(self.rhat, bulk, tail, self.mcse_mean)

    def meets_targets(self, divergences: int = 0) -> bool:
        return self.max_rhat <= TARGET_RHAT and self.min_ess >= TARGET_ESS and divergences == 0

    def is_usable(self, divergent_share: float = 0) -> bool:
        mixed = self.max_rhat <= LIMIT_RHAT and self.min_ess >= LIMIT_ESS
        return mixed and divergent_share <= LIMIT_DIVERGENT_SHARE


@lru_cache(maxsize=8)
def _scores_by_half_rank(count: int) -> Singles:
    """Blom's normal scores of the ranks 1, 1.5, 2, …, count. Tied draws share their mean rank."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)).astype(np.float32)


def _flat(positions: Ints) -> Ints:
    """Turns positions within each row into positions in the whole array."""
    return positions + np.arange(len(positions))[:, None] * positions.shape[1]


def _sorting(values: Floats) -> Ints:
    """The flat positions that sort each row.

    A radix sort on 16-bit bins leaves the second sort little to do. Together they take under half the time
    of `argsort` on processors where its vector instructions are slow.
    """
    above_least = values - values.min(axis=1, keepdims=True)
    bins = (above_least * (65_535 / above_least.max(axis=1, keepdims=True))).astype(np.uint16)
    rough = _flat(np.argsort(bins, axis=1, kind="stable"))
    return rough.take(_flat(np.argsort(values.take(rough), axis=1, kind="stable")))


def _normal_scores(ordered: Floats, origins: Ints) -> Singles:
    """The score of each sorted draw, put back at its flat origin. All are parameters × draws."""
    parameters, count = ordered.shape
    table = _scores_by_half_rank(count)
    ranked = np.tile(table[::2], parameters)

    same_as_next = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=same_as_next[:, :-1])
    tied = np.flatnonzero(same_as_next)
    if tied.size:
        opens_run = np.diff(tied, prepend=-2) > 1
        first, last = tied[opens_run], tied[np.roll(opens_run, -1)] + 1
        ranked[last] = shared = table[first % count + last % count]
        ranked[tied] = np.repeat(shared, last - first)

    scores = np.empty_like(ranked)
    scores[origins.ravel()] = ranked
    return scores.reshape(ordered.shape)


def _folded_scores(ordered: Floats, origins: Ints, median: Floats) -> Singles:
    """The scores of the distances from the median."""
    # Read outwards from the middle, the distances are two sorted runs, which a stable sort only has to merge.
    half = ordered.shape[1] // 2
    distances = np.hstack([median - ordered[:, half - 1 :: -1], ordered[:, half:] - median])
    sources = np.hstack([origins[:, half - 1 :: -1], origins[:, half:]])
    merged = _flat(np.argsort(distances, axis=1, kind="stable"))
    return _normal_scores(distances.take(merged), sources.take(merged))


def _rhat(series: Singles) -> Floats:
    """For parameters × chains × draws."""
    length = series.shape[2]
    means = series.mean(axis=2, keepdims=True)
    centred = series - means
    within = np.einsum("pcd,pcd->pc", centred, centred).mean(axis=1, dtype=float) / (length - 1)
    between = means[:, :, 0].var(axis=1, ddof=1, dtype=float)
    return np.sqrt(between / within + (length - 1) / length)


def _ess(series: Singles, most_lags: int = _FEW_LAGS) -> Floats:
    """For parameters × chains × draws, by Geyer's initial monotone sequence."""
    parameters, chains, length = series.shape
    every_lag = 2 * ((length - 1) // 2)
    lags = min(most_lags, every_lag)
    means = series.mean(axis=2, keepdims=True)
    padded = np.zeros((parameters, chains, fft.next_fast_len(length + lags, real=True)), dtype=np.float32)
    np.subtract(series, means, out=padded[:, :, :length])
    spectrum = fft.rfft(padded).view(np.float32)
    squares = np.einsum("pcf,pcf->pf", spectrum, spectrum)
    power = squares[:, ::2] + squares[:, 1::2]
    autocovariance = fft.irfft(power, padded.shape[2])[:, :lags].astype(float) / (chains * length)

    total = autocovariance[:, :1] + means.var(axis=1, ddof=1, dtype=float)
    rho = 1 - (autocovariance[:, :1] * length / (length - 1) - autocovariance) / total
    rho[:, 0] = 1
    pairs = rho[:, ::2] + rho[:, 1::2]
    is_cut_short = (pairs > 0).all(axis=1) & (lags < every_lag)
    pairs[:, -1] = 0
    monotone = np.minimum.accumulate(np.maximum(pairs, 0), axis=1)
    next_even = rho[np.arange(parameters), 2 * np.argmax(pairs <= 0, axis=1)]
    count = chains * length
    tau = np.maximum(2 * monotone.sum(axis=1) - 1 + np.maximum(next_even, 0), 1 / np.log10(count))
    ess = np.where(total[:, 0] == 0, count, count / tau)
    if is_cut_short.any():
        ess[is_cut_short] = _ess(series[is_cut_short], every_lag)
    return ess


@np.errstate(all="ignore")
def _figures(values: Floats) -> Floats:
    """From parameters × chains × draws to the four figures × parameters."""
    parameters, chains, length = values.shape
    half = length // 2
    split_shape = (parameters, 2 * chains, half)
    flat = (np.delete(values, half, axis=2) if length % 2 else values).reshape(parameters, -1)
    whole = values.reshape(parameters, -1)

    origins = _sorting(flat)
    ordered = flat.take(origins)
    median = sorted_quantile(ordered, 0.5)[:, None]
    scores, folded = _normal_scores(ordered, origins), _folded_scores(ordered, origins, median)
    rhat = np.fmax(_rhat(scores.reshape(split_shape)), _rhat(folded.reshape(split_shape)))

    def ess(series: NDArray[np.generic]) -> Floats:
        return _ess(series.astype(np.float32, copy=False).reshape(split_shape))

    if length % 2:
        ordered = np.sort(whole, axis=1)
    tails = [ess(flat <= sorted_quantile(ordered, share)[:, None]) for share in (0.05, 0.95)]
    spread = ordered[:, -1] - ordered[:, 0]
    mcse = whole.std(axis=1, ddof=1) / np.sqrt(ess((flat - median) / spread[:, None]))

    figures = np.stack([rhat, ess(scores), np.minimum(*tails), mcse])
    figures[:, spread == 0] = [[np.nan], [np.nan], [np.nan], [0]]
    figures[:, ~np.isfinite(spread)] = [[np.inf], [0], [0], [np.nan]]
    return figures


def convergence(draws: Draws, threads: int = 1) -> Convergence:
    pieces = [draws.values[chunk] for chunk in chunks(len(draws.names), draws.count)]
    return Convergence(*np.concatenate(list(map_pieces(_figures, pieces, threads)), axis=1))

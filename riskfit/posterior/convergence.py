"""R-hat, effective sample sizes and Monte Carlo error, and what is asked of them.

The definitions are Stan's: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC". They are worked out here
because arviz-stats 0.8 takes over ten times as long, and the tests hold them against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.special import chdtri, ndtri

from riskfit.arrays import Bools, Floats, Ints, Singles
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
# A short fit that is only one step of a larger one is held to these.
ROUGH_RHAT, _ROUGH_ESS = 1.1, 20

# Among many parameters some pass the target by chance. R-hat's excess goes as a chi-squared with one degree
# of freedom fewer than the eight half chains. Its largest is allowed what 1.01 allows the largest of ten.
_FEW, _FREEDOM, _CHANCE = 10, 7, 0.05
_SHARE_PAST_TARGET = 0.01

# Autocorrelations nearly always end within this many lags, which are quicker to sum than to transform.
_FEW_LAGS = 16


def rhat_ceiling(parameters: int) -> float:
    """The most that any R-hat may be in a class of so many parameters."""
    growth = chdtri(_FREEDOM, _CHANCE / max(parameters, _FEW)) / chdtri(_FREEDOM, _CHANCE / _FEW)
    return float(1 + (TARGET_RHAT - 1) * growth)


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
    classes: Sequence[str] = ()  # each parameter's; without them, chance excuses no R-hat
    fixed: Sequence[int] = ()  # the positions of the parameters that are not meant to vary

    @property
    def high_rhat(self) -> Bools:
        """Marks the parameters past the target, unless their class has no more or worse than chance gives."""
        is_high, classes = self.rhat > TARGET_RHAT, np.array(self.classes)
        for name in set(classes[is_high]) if len(classes) else ():
            own = classes == name
            is_few = is_high[own].sum() <= _SHARE_PAST_TARGET * own.sum()
            if is_few and self.rhat[own & is_high].max() <= rhat_ceiling(own.sum()):
                is_high[own] = False
        return is_high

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
        bulk[list(self.fixed)] = tail[list(self.fixed)] = np.nan
        return replace(self, ess_bulk=bulk, ess_tail=tail)

    def meets_targets(self, divergences: int = 0) -> bool:
        return not self.high_rhat.any() and self.min_ess >= TARGET_ESS and divergences == 0

    def is_roughly_mixed(self, divergences: int = 0) -> bool:
        return self.max_rhat <= ROUGH_RHAT and self.min_ess >= _ROUGH_ESS and divergences == 0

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


def _sorted(values: Floats | Singles) -> tuple[Floats, Ints]:
    """Sorts each row, and gives the flat position that each value came from.

    A value's position rides in its lowest bits, since a plain sort takes a third of the time of `argsort`.
    """
    count = values.shape[1]
    low = 2 ** count.bit_length() - 1
    keys = values.astype(float).view(np.int64)
    keys &= ~low
    keys |= np.arange(count)
    keys.view(float).sort(axis=1)
    origins = _flat(np.minimum(keys & low, count - 1))
    if values.dtype == np.float32:  # which has no digits there
        keys &= ~low
        return keys.view(float), origins
    ordered = values.take(origins).astype(float, copy=False)
    if (rows := np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1))).size:
        mended = _flat(np.argsort(ordered[rows], axis=1, kind="stable"))
        ordered[rows], origins[rows] = ordered[rows].take(mended), origins[rows].take(mended)
    return ordered, origins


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


def _rhat(series: Floats | Singles) -> Floats:
    """For parameters × chains × draws. Series are at unit scale, so single precision leaves six digits."""
    length = series.shape[2]
    means = series.mean(axis=2, keepdims=True)
    centred = series - means
    within = np.vecdot(centred, centred).mean(axis=1, dtype=float) / (length - 1)
    between = means[:, :, 0].var(axis=1, ddof=1, dtype=float)
    return np.sqrt(between / within + (length - 1) / length)


@np.errstate(all="ignore")
def split_rhat(draws: Draws) -> Floats:
    """R-hat with no ranks and no folding, which is quick enough for each of many short fits."""
    half = draws.values.shape[2] // 2
    return np.concatenate([_rhat(x[:, :, : 2 * half].reshape(len(x), -1, half)) for x in draws.parts])


def _lagged_products(centred: Singles, lags: int) -> Floats:
    """Sums the products of draws at each lag, over all chains."""
    parameters, chains, length = centred.shape
    # The zeros keep the end of one chain from meeting the start of the next, or its own.
    padded = np.zeros((parameters, chains, fft.next_fast_len(length + lags, real=True)), dtype=np.float32)
    padded[:, :, :length] = centred
    if lags <= _FEW_LAGS:
        joined = padded.reshape(parameters, -1)
        shifted = sliding_window_view(joined, joined.shape[1] - lags + 1, axis=1)
        return np.vecdot(shifted, shifted[:, :1]).astype(float)
    spectrum = fft.rfft(padded).view(np.float32)
    squares = np.einsum("pcf,pcf->pf", spectrum, spectrum)
    return np.asarray(fft.irfft(squares[:, ::2] + squares[:, 1::2], padded.shape[2])[:, :lags], dtype=float)


def _ess(series: Singles, most_lags: int = _FEW_LAGS) -> Floats:
    """For parameters × chains × draws, by Geyer's initial monotone sequence."""
    parameters, chains, length = series.shape
    every_lag = 2 * ((length - 1) // 2)
    lags = min(most_lags, every_lag)
    means = series.mean(axis=2, keepdims=True)
    autocovariance = _lagged_products(series - means, lags) / (chains * length)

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
def _figures(values: Floats | Singles) -> Floats:
    """From parameters × chains × draws to the four figures × parameters."""
    parameters, chains, length = values.shape
    half = length // 2
    split_shape = (parameters, 2 * chains, half)
    flat = (np.delete(values, half, axis=2) if length % 2 else values).reshape(parameters, -1)
    whole = values.reshape(parameters, -1)

    ordered, origins = _sorted(flat)
    median = sorted_quantile(ordered, 0.5)[:, None]
    centred = flat - median.astype(flat.dtype)
    scores, folded = _normal_scores(ordered, origins), _normal_scores(*_sorted(np.abs(centred)))
    rhat = np.fmax(_rhat(scores.reshape(split_shape)), _rhat(folded.reshape(split_shape)))

    def ess(series: NDArray[np.generic]) -> Floats:
        return _ess(series.astype(np.float32, copy=False).reshape(split_shape))

    if length % 2:
        ordered = np.sort(whole, axis=1).astype(float)
    tails = [ess(flat <= sorted_quantile(ordered, share)[:, None]) for share in (0.05, 0.95)]
    spread = np.ptp(whole, axis=1).astype(float)
    mcse = whole.std(axis=1, ddof=1) / np.sqrt(ess(centred / spread[:, None].astype(flat.dtype)))

    figures = np.stack([rhat, ess(scores), np.minimum(*tails), mcse])
    figures[:, spread == 0] = [[np.nan], [np.nan], [np.nan], [0]]
    figures[:, ~np.isfinite(spread)] = [[np.inf], [0], [0], [np.nan]]
    return figures


def convergence(
    draws: Draws, threads: int = 1, classes: Sequence[str] = (), skims_effects: bool = False
) -> Convergence:
    """With `skims_effects`, those in single precision get only `split_rhat`, since nobody will read them."""
    parts = [draws.values] if skims_effects else draws.parts
    pieces = [part[chunk] for part in parts for chunk in chunks(len(part), draws.count)]
    found = list(map_pieces(_figures, pieces, threads))
    if skims_effects and len(draws.singles):
        rhat = split_rhat(draws)[len(draws.values) :]
        found.append(np.vstack([rhat, np.full((3, len(rhat)), np.inf)]))
    rhat, bulk, tail, mcse = np.concatenate(found, axis=1)
    return Convergence(rhat, bulk, tail, mcse, classes)

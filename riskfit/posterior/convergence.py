"""R-hat, effective sample sizes and Monte Carlo error, and what is asked of them.

The definitions are Stan's: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC". They are worked out here
because arviz-stats 0.8 takes over ten times as long, and the tests hold them against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import chdtri, ndtri

from riskfit.arrays import Bools, Floats, Ints, Singles
from riskfit.compiled import call_kernel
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
# As in stan/mixing.cpp: the normal scores of the folded draws and of the draws, each tail, and the draws.
_SERIES = 5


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


def _rhat(means: Floats, squares: Floats, length: int) -> Floats:
    """From each chain's mean, along the last axis, and the sum of all squares about those means."""
    within = squares / (means.shape[-1] * (length - 1))
    return np.asarray(np.sqrt(means.var(axis=-1, ddof=1) / within + (length - 1) / length))


@np.errstate(all="ignore")
def split_rhat(values: Floats | Singles) -> Floats:
    """R-hat with no ranks and no folding, which is quick enough for each of many short fits."""
    half = values.shape[2] // 2
    halves = values[:, :, : 2 * half].reshape(len(values), -1, half)
    means = halves.mean(axis=2)
    centred = halves - means[:, :, None]
    return _rhat(means.astype(float), np.vecdot(centred, centred).sum(axis=1, dtype=float), half)


def _products_at_every_lag(centred: Singles, lags: int) -> Floats:
    """Sums the products of draws at each lag, over all chains."""
    size = fft.next_fast_len(centred.shape[2] + lags, real=True)
    spectrum = fft.rfft(centred, size).view(np.float32)
    squares = np.einsum("pcf,pcf->pf", spectrum, spectrum)
    return np.asarray(fft.irfft(squares[:, ::2] + squares[:, 1::2], size)[:, :lags], dtype=float)


def _ess(means: Floats, products: Floats, length: int) -> tuple[Floats, Bools]:
    """By Geyer's initial monotone sequence. Also marks the series whose sequence outlasts these lags."""
    count = means.shape[-1] * length
    autocovariance = products / count
    variance = autocovariance[..., :1]
    total = variance + means.var(axis=-1, ddof=1, keepdims=True)
    rho = 1 - (variance * length / (length - 1) - autocovariance) / total
    rho[..., 0] = 1
    pairs = rho[..., ::2] + rho[..., 1::2]
    is_cut_short = (pairs > 0).all(axis=-1)
    pairs[..., -1] = 0
    monotone = np.minimum.accumulate(np.maximum(pairs, 0), axis=-1)
    next_even = np.take_along_axis(rho, 2 * np.argmax(pairs <= 0, axis=-1, keepdims=True), -1)[..., 0]
    tau = np.maximum(2 * monotone.sum(axis=-1) - 1 + np.maximum(next_even, 0), 1 / np.log10(count))
    return np.where(total[..., 0] == 0, count, count / tau), np.asarray(is_cut_short)


@np.errstate(all="ignore")
def _figures(values: Floats | Singles) -> Floats:
    """From parameters × chains × draws to the four figures × parameters."""
    parameters, chains, length = values.shape
    half, whole = length // 2, values.reshape(parameters, -1)
    flat = (np.delete(values, half, axis=2) if length % 2 else values).reshape(parameters, -1)
    ordered, origins = _sorted(flat)
    every = np.sort(whole, axis=1).astype(float) if length % 2 else ordered
    spread = np.ptp(whole, axis=1).astype(float)
    tails = [sorted_quantile(every, share) for share in (0.05, 0.95)]
    marks = np.column_stack([sorted_quantile(ordered, 0.5), *tails, spread])

    every_lag = 2 * ((half - 1) // 2)
    lags, table = min(_FEW_LAGS, every_lag), _scores_by_half_rank(flat.shape[1])
    series = np.empty((parameters, _SERIES, 2 * chains, half), dtype=np.float32)
    means, products = np.empty(series.shape[:3]), np.empty((parameters, _SERIES, lags))
    sizes = parameters, 2 * chains, half, lags
    call_kernel("mixing_moments", *sizes, table, ordered, origins, marks, series, means, products)

    rhat = np.fmax(*_rhat(means[:, :2], products[:, :2, 0], half).T)
    ess, is_slow = _ess(means, products, half)
    is_slow[:, 0] = False
    if is_slow.any():
        centred = series[is_slow] - means[is_slow, :, None].astype(np.float32)
        ess[is_slow] = _ess(means[is_slow], _products_at_every_lag(centred, every_lag), half)[0]
    _, bulk, lower, upper, of_mean = ess.T
    figures = np.stack([rhat, bulk, np.minimum(lower, upper), whole.std(axis=1, ddof=1) / np.sqrt(of_mean)])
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
        rhat = split_rhat(draws.singles)
        found.append(np.vstack([rhat, np.full((3, len(rhat)), np.inf)]))
    rhat, bulk, tail, mcse = np.concatenate(found, axis=1)
    return Convergence(rhat, bulk, tail, mcse, classes)

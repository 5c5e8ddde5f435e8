"""R-hat, effective sample sizes and Monte Carlo error, and what is asked of them.

The definitions are Stan's: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC". They are worked out here
because arviz-stats 0.8 takes over ten times as long, and the tests hold them against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import chdtri, ndtri

from riskfit.arrays import Bools, Floats, Singles
from riskfit.compiled import call_kernel
from riskfit.draws import Draws
from riskfit.posterior.chunks import chunks, map_pieces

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

# With its keys, a piece of this many draws stays in the processor's cache.
_CELLS_A_PIECE = 2**16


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


@np.errstate(all="ignore")
def split_rhat(values: Floats | Singles) -> Floats:
    """R-hat with no ranks and no folding, which is quick enough for each of many short fits."""
    half = values.shape[2] // 2
    halves = values[:, :, : 2 * half].reshape(len(values), -1, half)
    means = halves.mean(axis=2)
    centred = halves - means[:, :, None]
    within = np.vecdot(centred, centred).sum(axis=1, dtype=float) / (means.shape[1] * (half - 1))
    return np.asarray(np.sqrt(means.astype(float).var(axis=1, ddof=1) / within + (half - 1) / half))


def _figures(values: Floats | Singles) -> Floats:
    """From parameters × chains × draws to the four figures × parameters."""
    (parameters, chains, length), is_single = values.shape, values.dtype == np.float32
    values = np.ascontiguousarray(values, np.float32 if is_single else float)
    # A draw's place rides in its lowest bits, since a plain sort takes a third of the time of `argsort`.
    keys, mask = (
        values.reshape(parameters, -1).astype(float).view(np.int64),
        2 ** (chains * length).bit_length() - 1,
    )
    keys &= ~mask
    keys |= np.arange(chains * length)
    keys.view(float).sort(axis=1)
    table, figures = _scores_by_half_rank(length // 2 * 2 * chains), np.empty((parameters, 4))
    call_kernel("mixing_figures", *values.shape, is_single, values, keys, mask, table, figures)
    return figures.T


def convergence(
    draws: Draws, threads: int = 1, classes: Sequence[str] = (), skims_effects: bool = False
) -> Convergence:
    """With `skims_effects`, those in single precision get only `split_rhat`, since nobody will read them."""
    parts = [draws.values] if skims_effects else draws.parts
    pieces = [part[chunk] for part in parts for chunk in chunks(len(part), draws.count, _CELLS_A_PIECE)]
    found = list(map_pieces(_figures, pieces, threads))
    if skims_effects and len(draws.singles):
        rhat = split_rhat(draws.singles)
        found.append(np.vstack([rhat, np.full((3, len(rhat)), np.inf)]))
    rhat, bulk, tail, mcse = np.concatenate(found, axis=1)
    return Convergence(rhat, bulk, tail, mcse, classes)

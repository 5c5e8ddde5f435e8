"""Levels set against an average level with the same rows, draw by draw, by a kernel in `stan/league.cpp`."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats, Singles
from riskfit.compiled import call_kernel, struct
from riskfit.posterior.contrasts import Measure

_MEASURES: tuple[Measure, ...] = ("real", "rate", "risk")


@dataclass(frozen=True)
class Compared:
    draws: dict[str, Floats]  # `estimate`, and `standardised_ratio` where the outcome has ratios
    scores: Singles  # which are in the order of those ratios
    p_above: Floats


def compared(own: Floats, average: Floats, overall: float, measure: Measure) -> Compared:
    """Takes levels × draws.

    An estimate is the overall figure moved by the level's difference or ratio. A ratio of risks that was
    found in rows at low risk cannot hold at a high one, so a risk is moved by the ratio of odds.
    """
    given = [np.ascontiguousarray(each, float) for each in (*np.broadcast_arrays(own, average), overall)]
    levels, draws = shape = given[0].shape
    estimate, ratio, scores = np.empty(shape), np.empty(shape), np.empty(shape, np.float32)
    above = np.empty(levels, np.int64)
    members = [_MEASURES.index(measure), levels, draws, *given, estimate, ratio, scores, above]
    call_kernel("compare_levels", struct(members))
    ratios = {} if measure == "real" else {"standardised_ratio": ratio}
    return Compared({"estimate": estimate, **ratios}, scores, above / draws)


def adjusted_rates(own: Floats, average: Floats, overall: float, measure: Measure) -> Floats:
    """What a league table gives as `estimate`, for arrays of any shape."""
    own, average = np.broadcast_arrays(own, average)
    found = compared(own.reshape(1, -1), average.reshape(1, -1), overall, measure)
    return found.draws["estimate"].reshape(own.shape)

"""What censored outcomes say with no model: their distribution, and the span of time that they cover."""

import math

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.findings import Finding
from riskfit.model.censoring.bounds import NONE, RIGHT, Bounds
from riskfit.model.design import Design
from riskfit.model.families.special import beta_quantile

_TAIL, _LEAST_UNSEEN = 0.025, 0.2
_MOST_PASSES, _SETTLED = 2000, 1e-7
_FEWEST_PIECES, _MOST_PIECES = 2, 24


def _kaplan_meier(bounds: Bounds, weights: Floats, at: Floats) -> tuple[Floats, Floats]:
    """Returns the share above each value, and the number of plain rows that would tell it as well."""
    times, position = np.unique(bounds.lower, return_inverse=True)
    events, leaving = np.bincount(position, weights * (bounds.kind == NONE)), np.bincount(position, weights)
    at_risk = leaving[::-1].cumsum()[::-1]
    passed = np.searchsorted(times, at, "right")
    above = np.append(1, np.cumprod(1 - events / at_risk))[passed]
    greenwood = np.append(0, np.cumsum(events / (at_risk * (at_risk - events))))[passed]
    # Before the first event and after the last, the variance says nothing, and a count of rows stands in.
    last = np.minimum(np.searchsorted(times, at), len(times) - 1)
    rows = np.select(
        [above == 1, above == 0], [at_risk[last], events.sum()], (1 - above) / (above * greenwood)
    )
    return np.where((at > times[-1]) & (above > 0), np.nan, above), rows


def _turnbull(bounds: Bounds, weights: Floats, at: Floats) -> tuple[Floats, Floats]:
    """Turnbull's (1976) estimate. Its precision is that of the rows whose side of a value is known."""
    lower = np.where(bounds.kind == NONE, np.nextafter(bounds.lower, -np.inf), bounds.lower)
    edges = np.unique([lower, bounds.upper])
    # All the mass lies in the gaps that begin at some row's lower bound and end at some row's upper one.
    is_open = np.isin(edges[:-1], lower) & np.isin(edges[1:], bounds.upper)
    starts, ends = edges[:-1][is_open], edges[1:][is_open]
    size = len(ends) + 1
    spans, position = np.unique(
        np.searchsorted(starts, lower) * size + np.searchsorted(ends, bounds.upper, "right"),
        return_inverse=True,
    )
    (first, end), counts = np.divmod(spans, size), np.bincount(position, weights)
    below = np.linspace(0, 1, size)
    for _ in range(_MOST_PASSES):
        pull = counts / (below[end] - below[first]) / counts.sum()
        shares = (np.bincount(first, pull, size) - np.bincount(end, pull, size)).cumsum()[:-1]
        below, previous = np.append(0, np.cumsum(np.diff(below) * shares)), below
        if np.abs(below - previous).max() < _SETTLED:
            break
    passed = np.searchsorted(ends, at, "right")
    # Within a gap, the data do not say how much of its mass has been passed.
    is_unknown = (np.append(starts, np.inf)[passed] < at) & (np.append(np.diff(below), 0)[passed] > 1e-3)
    by_lower, by_upper = np.argsort(lower), np.argsort(bounds.upper)
    rows = weights.sum() - np.append(0, weights[by_lower].cumsum())[np.searchsorted(lower[by_lower], at)]
    rows += np.append(0, weights[by_upper].cumsum())[np.searchsorted(bounds.upper[by_upper], at, "right")]
    return np.where(is_unknown, np.nan, (1 - below[passed]).clip(0, 1)), rows


@np.errstate(all="ignore")
def shares_up_to(bounds: Bounds, weights: Floats, at: Floats, with_limits: bool = True) -> Floats:
    """Estimates the share of outcomes that are at most each value, with 95% limits, as 3 × values.

    A share that the rows cannot tell is NaN.
    """
    bounds, weights = bounds[weights > 0], weights[weights > 0]
    if not len(weights):
        return np.full((3, len(at)), np.nan)
    method = _kaplan_meier if np.isin(bounds.kind, (NONE, RIGHT)).all() else _turnbull
    above, rows = method(bounds, weights, at)
    if not with_limits:
        return 1 - above[None]
    events, rest = rows * (1 - above), rows * above
    lower = np.where(events == 0, 0, beta_quantile(events, rest + 1, _TAIL))
    return np.stack([1 - above, lower, np.where(rest == 0, 1, beta_quantile(events + 1, rest, 1 - _TAIL))])


def shares_by(bounds: Bounds, weights: Floats, member: Ints, at: float) -> Floats:
    """Does as `shares_up_to` at one value, for each set of rows: 3 × sets."""
    sets = np.split(np.argsort(member, kind="stable"), np.bincount(member).cumsum()[:-1])
    return np.hstack([shares_up_to(bounds[rows], weights[rows], np.array([at])) for rows in sets])


def beyond_follow_up(design: Design, risk_by: float | None) -> list[Finding]:
    """Warns of a risk, or else of a mean or a median, that rests on what comes after the last limit."""
    end, share = design.response.last_limit, design.response.share_beyond
    if end is None or not (share > _LEAST_UNSEEN if risk_by is None else share and risk_by > end):
        return []
    detail = (
        f"The data follow '{design.response.label}' only up to {end:,.6g}, and about {share:.0%} lie beyond "
        f"that. {'A mean, or a median past it,' if risk_by is None else 'A risk after it'} rests on the "
        "shape "
        "that the family gives to that part, which no data can confirm."
    )
    advice = (
        f"Ratios are less affected. For figures that the data bear out, set `risk_by` to {end:.6g} or less."
    )
    return [Finding(code="beyond_follow_up", severity="warning", detail=detail, advice=advice)]


def horizon(bounds: Bounds, weights: Floats, is_discrete: bool) -> float:
    """Picks a round value that a quarter of the rows are known to reach, at which to give a risk."""
    # An interval tells the share up to its end, and a right-censored row that up to its limit.
    known = np.where(bounds.upper == np.inf, bounds.lower, bounds.upper)
    low, high = np.quantile(known, [0.25, 0.75], weights=weights, method="inverted_cdf").tolist()
    is_common = (known == high).sum() > max(2, 0.02 * len(known))
    if is_discrete or is_common or low == high:
        return float(high)
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    rounded = float(f"{math.floor(high / step) * step:.12g}")
    # Between two inspections the data may not tell the share.
    return float(high) if np.isnan(shares_up_to(bounds, weights, np.array([rounded]))[0, 0]) else rounded


def knots_of(bounds: Bounds, weights: Floats) -> tuple[float, ...]:
    """Places a baseline's knots in log time: more for more events, and closer in rank at both ends."""
    times, is_event = np.log(bounds.stand_ins(False)), (bounds.kind != RIGHT) & (weights > 0)
    events = weights[is_event]
    even = np.linspace(0, 1, 1 + int(np.clip(1.7 * np.cbrt(events.sum()), _FEWEST_PIECES, _MOST_PIECES)))[
        1:-1
    ]
    shares = (even + np.sin(even * np.pi / 2) ** 2) / 2
    inner = np.quantile(times[is_event], shares, weights=events, method="inverted_cdf") if len(events) else []
    knots = np.unique([times[is_event].min(initial=times.max()), *inner, times.max()]).tolist()
    # With no event before the last time, one piece leads up to it.
    return (knots[0] - 1, *knots) if len(knots) == 1 else tuple(knots)

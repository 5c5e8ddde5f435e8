"""Checks that allow for censoring: simulated data cut short as the real data were, and the hazard's shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from riskfit.analyses.regression.checks.next_family import other_hazard
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.sample import Sample, few_of
from riskfit.arrays import Bools, Floats
from riskfit.charts.figures import figure
from riskfit.draws import Draws
from riskfit.expressions.tree import source
from riskfit.findings import Finding
from riskfit.model.censoring.bounds import LEFT, NONE, RIGHT, Bounds, completed
from riskfit.model.formula import editing
from riskfit.model.formula.formula import parse_formula
from riskfit.model.layout import Layout

_DRAWS = 12
_FEWEST_EVENTS, _EVENTS_A_PERIOD, _MOST_PERIODS = 20, 5, 20
_DEGREE = 3
_MOST_TIED = 0.08  # the share of the events at one time
# The chance that a sound model gets the finding, and the smallest misfit of the log hazard that matters.
_FALSE_ALARMS, _LEAST_MISFIT = 0.01, 0.12


def _limits(values: Floats, is_limit: Bools, rng: np.random.Generator) -> Floats:
    """Draws the limit that each row would have met, from a Kaplan-Meier estimate of the limits themselves."""
    limits, counts = np.unique(values[is_limit], return_counts=True)
    others = np.sort(values[~is_limit])
    at_risk = counts[::-1].cumsum()[::-1] + len(others) - np.searchsorted(others, limits, "right")
    beyond = np.append(1, np.cumprod(1 - counts / at_risk))
    drawn = beyond[np.searchsorted(limits, values)] * rng.random(len(values))
    return np.where(is_limit, values, np.append(limits, np.inf)[np.searchsorted(-beyond[1:], -drawn)])


@dataclass(frozen=True)
class Windows:
    """The range within which each row's outcome would have been seen. Intervals are not imitated."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, bounds: Bounds, seed: int) -> "Windows":
        rng, kind = np.random.default_rng(seed), bounds.kind
        high = _limits(np.where(kind == RIGHT, bounds.lower, bounds.upper), kind == RIGHT, rng)
        return cls(-_limits(-bounds.limit, kind == LEFT, rng), high)

    def recorded(self, y: Floats, rows: slice) -> Bounds:
        """What would have been known of these rows × draws of outcomes."""
        low, high = self.low[rows, None], self.high[rows, None]
        cases = [y > high, y <= low]
        return Bounds(np.select(cases, [high, -np.inf], y), np.select(cases, [np.inf, low], y))


@dataclass(frozen=True)
class Periods:
    """The events in each stretch of follow-up, and those that the model expects of the rows at risk in it."""

    edges: Floats  # between the periods
    middles: Floats
    observed: Floats
    expected: Floats


@np.errstate(all="ignore")
def _periods(layout: Layout, sample: Sample, draws: Draws, seed: int) -> Periods | None:
    count, bounds = min(_DRAWS, draws.count), sample.bounds or Bounds(sample.response, sample.response)
    fitted = distributions(layout, sample.matrices, few_of(draws, count), count)
    predicted, tails, is_event = fitted.at(slice(None)), fitted.family.tails, bounds.kind != RIGHT
    assert tails
    if is_event.sum() < _FEWEST_EVENTS:
        return None
    # A row that was still waiting is at risk up to its limit. An event within an interval is given a time.
    ended = Bounds(bounds.lower, np.where(is_event, bounds.upper, bounds.lower))
    times = completed(np.random.default_rng(seed), fitted.family, ended[:, None], predicted)
    periods = min(int(is_event.sum()) // _EVENTS_A_PERIOD, _MOST_PERIODS)
    shares = np.arange(1, 2 * periods) / (2 * periods)
    marks = np.quantile(times[is_event], shares, method="inverted_cdf")
    edges = np.unique(marks[1::2][marks[1::2] < times[is_event].max()])
    whole = -tails.above(times, predicted)
    reached = [0.0]
    for edge in edges:
        is_open = times.max(axis=1, keepdims=True) > edge
        so_far = -tails.above(edge, predicted.where(is_open))
        reached.append(whole[~is_open[:, 0]].sum() + np.minimum(so_far, whole[is_open[:, 0]]).sum())
    period = np.searchsorted(edges, times[is_event]).ravel()
    observed = np.bincount(period, minlength=len(edges) + 1)
    middles = np.bincount(period, np.log(times[is_event]).ravel()) / observed
    return Periods(edges, middles, observed / count, np.diff([*reached, whole.sum()]).clip(1e-300) / count)


def _smoothed(found: Periods) -> Floats:
    """Fits the events again, with the log of the hazard moved by a cubic in the log of time."""
    x = np.polynomial.polynomial.polyvander(
        (found.middles - found.middles.mean()) / found.middles.std(), _DEGREE
    )
    fitted = (found.observed + found.expected) / 2
    for _ in range(8):
        target, root = np.log(fitted / found.expected) + found.observed / fitted - 1, np.sqrt(fitted)
        fitted = found.expected * np.exp(x @ np.linalg.lstsq(x * root[:, None], target * root)[0])
    return fitted


def _deviance(observed: Floats, expected: Floats) -> float:
    return float(2 * (xlogy(observed, observed / expected) - observed + expected).sum())


def _stretches(found: Periods, is_high: Bools) -> Iterator[tuple[float, str]]:
    """Describes each run of periods on one side of the model, with how clear it is."""
    for run in np.split(np.arange(len(is_high)), np.flatnonzero(np.diff(is_high)) + 1):
        observed, expected = found.observed[run].sum(), found.expected[run].sum()
        ends = [f"after {figure(found.edges[run[0] - 1])}"] if run[0] else []
        ends += [f"up to {figure(found.edges[run[-1]])}"] if run[-1] < len(found.edges) else []
        text = (
            f"{' and '.join(ends) or 'in all'} there were {observed:,.0f} events where it expects "
            f"{expected:,.0f}"
        )
        yield _deviance(observed, expected), text


def _misfit(layout: Layout, sample: Sample, draws: Draws, seed: int) -> str | None:
    """Says where the events come faster or slower than the model's hazard allows, if they clearly do."""
    found = _periods(layout, sample, draws, seed)
    if found is None or len(found.observed) <= _DEGREE:
        return None
    smooth, whole = _smoothed(found), _deviance(found.observed, found.expected)
    # The fit has used up the level, and nearly all of the slope.
    tests = (whole - _deviance(found.observed, smooth), _DEGREE - 0.5), (whole, len(smooth) - 1.5)
    least = _LEAST_MISFIT**2 * found.observed.sum()
    if not any(2 * chdtrc(df, gain) <= _FALSE_ALARMS and gain - df >= least for gain, df in tests):
        return None
    clearest = sorted(_stretches(found, smooth > found.expected), reverse=True)[:2]
    return ", and ".join(text for _, text in clearest)


def _rounding(model: CheckedModel) -> float | None:
    """Gives the step between the event times, if they are so coarse that many events share one."""
    seen = model.observations
    is_exact = seen.known.kind == NONE
    if not (is_exact | (seen.known.kind == RIGHT)).all() or model.design.response.is_marked:
        return None
    times, position = np.unique(seen.response[is_exact], return_inverse=True)
    events = np.bincount(position, seen.weights[is_exact])
    step = float(f"{np.diff(times, prepend=0).min():.6g}")
    is_regular = np.allclose(times / step, np.rint(times / step), rtol=0, atol=0.01)
    return step if is_regular and events.max() >= _MOST_TIED * events.sum() and times[0] >= step else None


def _as_intervals(model: CheckedModel, step: float) -> Remedy:
    formula = parse_formula(model.design.spec.formula)
    time, start, code = source(formula.response), f"{source(formula.response)} - {step:g}", '"interval"'
    if formula.censoring:
        is_open = f'lower(text({source(formula.censoring)})) in ("1", "true", "right")'
        start, code = f"ifelse({is_open}, {time}, {start})", f'ifelse({is_open}, "right", {code})'
    edited = editing.with_censoring(
        editing.with_response(model.design.spec.formula, start), f"{code}, {time}"
    )
    return Remedy(
        f"takes each event to have come within the {step:g} before its time", model.changed(formula=edited)
    )


def hazard_findings(model: CheckedModel, sample: Sample, draws: Draws, seed: int) -> list[Finding]:
    if not (misfit := _misfit(model.design.layout, sample, draws, seed)):
        return []
    detail = (
        f"The risk does not change over time as this {model.design.layout.family} model has it: {misfit}. "
        "Its survival curves, medians and risks are off, and so may be its effects."
    )
    if step := _rounding(model):
        detail += f" The times come in steps of {step:g}, and the model takes them to be exact."
        note = "If they were not rounded up, give each event's own interval in cens()."
        return [finding("hazard_shape", detail, _as_intervals(model, step), note)]
    fault = finding("hazard_shape", detail, remedy := other_hazard(model))
    advice = "Look for times that were rounded or defaulted. /survival has the data's own curve."
    return [fault if remedy else fault.model_copy(update={"advice": advice})]

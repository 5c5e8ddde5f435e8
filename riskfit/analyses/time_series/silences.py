"""Runs of periods in which a list has no event, which may be holes in the record and not safe times."""

from dataclasses import dataclass

import numpy as np

from riskfit.analyses.time_series.clock import Clock
from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.wording import listed, quoted

# A run with no events is no accident of chance if it should have had this many.
_MISSED = 20
# No more than this share of the events, alone beyond a run, may be misdated and says nothing of the rate.
_STRAY_SHARE = 0.02
_ADVICE = (
    "If the record has a hole there, total the events by period with POST /v1/datasets/{id}/derive and give "
    "`count`: periods with no row then count as unobserved. If nothing happened, add zeros. If a few events "
    "lie outside the time that the list covers, filter them out."
)


@dataclass(frozen=True)
class _Silence:
    first: int
    last: int
    expected: float


def _gravest_silence(events: Floats) -> _Silence | None:
    """Finds the run of zeros that should have had most events, at the lower of the rates on its two sides."""
    starts, ends = np.flatnonzero(np.diff(np.r_[False, events == 0, False])).reshape(-1, 2).T
    if not len(starts) or not (total := events.sum()):
        return None
    before = events.cumsum()[starts]
    sides, lengths = np.array([before, total - before]), np.array([starts, len(events) - ends])
    rates = np.where(sides > _STRAY_SHARE * total, sides / lengths.clip(1), np.inf)
    expected = rates.min(axis=0) * (ends - starts)
    at = expected.argmax()
    return _Silence(int(starts[at]), int(ends[at]) - 1, expected[at]) if expected[at] >= _MISSED else None


def silence_findings(clock: Clock, events: Floats, labels: list[str]) -> list[Finding]:
    """Looks at the whole list, and then at each series. `events` is periods × series."""
    if found := _gravest_silence(events.sum(axis=1)):
        whose, others = "", []
    else:
        own = dict(zip(labels, map(_gravest_silence, events.T), strict=True))
        if not (silent := {name: each for name, each in own.items() if each}):
            return []
        name, *others = sorted(silent, key=lambda name: -silent[name].expected)
        found, whose = silent[name], f" of {quoted(name)}"
    detail = (
        f"No event{whose} is dated {clock.span(found.first, found.last)}, where the rest of the list "
        f"suggests at least {found.expected:,.0f}."
    )
    is_inside = found.first > 0 and found.last < len(events) - 1
    if is_inside and not whose and found.last - found.first + 1 >= np.floor(clock.per_year or 1):
        raise InputError("empty_periods", f"{detail} {_ADVICE}", "/time")
    detail += " That is taken to be a time without accidents."
    if others:
        detail += f" The same goes for some periods of {listed(others)}."
    return [Finding(code="empty_periods", severity="warning", detail=detail, advice=_ADVICE)]

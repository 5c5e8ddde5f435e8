"""Numbers and values as text, with no more digits than their uncertainty supports."""

import re
from collections.abc import Mapping
from math import floor, log10

from riskfit.charts.labels import called, short
from riskfit.model.levels import MISSING
from riskfit.posterior.estimates import Estimate

UNKNOWN = "–"
_SCALES = {
    100: "100",
    10**3: "1,000",
    10**5: "100,000",
    10**6: "million",
    10**8: "100 million",
    10**9: "billion",
    10**12: "trillion",
}
_TIMES = "seconds|minutes|hours|days|weeks|months|years"
_COUNTED = (
    "miles|kilometres|kilometers|flights|departures|trips|journeys|vehicles|passengers|workers|patients"
)
# Such as "miles", "flight_hours" or "vehicle km". Any other name may be no plural, or have a scale in it.
_NAMES_A_UNIT = re.compile(rf"(?i)([a-z]+[ _-])?({_TIMES}|{_COUNTED}|km[2²]?)")
_SCALE_WORDS = re.compile(r"(?i)hundred|thousand|million|billion")
_LEAST_READABLE_RATE, _LEAST_READABLE_RISK = 0.1, 0.001


def _decimals(size: float, digits: int) -> int:
    return digits - 1 - floor(log10(abs(size))) if size else 0


def _written(value: float, decimals: int) -> str:
    if value and (decimals > 7 or abs(value) >= 1e12):
        digits = min(max(decimals + floor(log10(abs(value))), 1), 15)
        return f"{'−' if value < 0 else ''}{abs(value):.{digits}e}"
    return f"{value:z,.{min(max(decimals, 0), 7)}f}".replace("-", "−")


def figure(value: float | None, digits: int = 3, percent: bool = False) -> str:
    if value is None:
        return UNKNOWN
    value, unit = (100 * value, "%") if percent else (value, "")
    return _written(value, _decimals(value, digits)) + unit


def beside(value: float | None, other: Estimate, percent: bool = False) -> str:
    """Writes a value with enough digits to show a difference as small as `other`'s interval."""
    if not value or other.lower is None or other.upper is None or other.lower == other.upper:
        return figure(value, percent=percent)
    digits = _decimals(other.upper - other.lower, 1) - _decimals(value, 1) + 1
    return figure(value, min(max(digits, 3), 10), percent)


def fixed(value: float | None, decimals: int = 1) -> str:
    return UNKNOWN if value is None else _written(value, decimals)


def ends(estimate: Estimate, percent: bool = False, unit: str = "%") -> tuple[str, str, str]:
    """Writes the median and limits to two digits of the interval's width, but never as a false zero."""
    scale, unit = (100, unit) if percent else (1, "")
    values = [each and each * scale for each in (estimate.median, estimate.lower, estimate.upper)]
    _, lower, upper = values
    width = 0 if lower is None or upper is None else upper - lower
    one_sign = bool(lower and upper and (lower > 0) == (upper > 0))

    def text(value: float | None) -> str:
        if value is None:
            return UNKNOWN
        decimals = _decimals(width, 2) if width else _decimals(value, 3)
        return _written(value, max(decimals, _decimals(value, 1)) if one_sign else decimals) + unit

    median, low, high = map(text, values)
    return median, low, high


def spread(estimate: Estimate | None, percent: bool = False, unit: str = "%") -> str:
    """Writes an estimate with its interval, such as "0.67 (0.57 to 0.78)"."""
    return UNKNOWN if estimate is None else "{} ({} to {})".format(*ends(estimate, percent, unit))


def mean_spread(estimate: Estimate | None) -> str:
    """As `spread`, for figures that must add up or rank as means do."""
    return spread(estimate and estimate.model_copy(update={"median": estimate.mean}))


def size_of(estimate: Estimate) -> Estimate:
    """Gives how far an estimate lies from zero on its own side, for a sentence that names the side."""
    if (estimate.median or 0) >= 0:
        return estimate
    median, lower, upper = (each and -each for each in (estimate.median, estimate.upper, estimate.lower))
    return Estimate(mean=None, sd=estimate.sd, median=median, lower=lower, upper=upper)


def times(estimate: Estimate, scale: float) -> Estimate:
    figures = {name: getattr(estimate, name) for name in Estimate.model_fields}
    return estimate.model_copy(update={name: each and each * scale for name, each in figures.items()})


def readable_scale(rate: float, is_risk: bool = False) -> int:
    """Gives the round number of units in which a small rate is at least one event, and otherwise 1."""
    if not 0 < rate < (_LEAST_READABLE_RISK if is_risk else _LEAST_READABLE_RATE):
        return 1
    return next((scale for scale in _SCALES if rate * scale >= 1), max(_SCALES))


def scale_name(scale: float) -> str:
    return _SCALES.get(int(scale), f"{scale:,.0f}") if scale == int(scale) else f"{scale:,.15g}"


def value_name(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return short(str(value), 24)
    if not 1e-9 <= abs(value) < 1e15:
        return f"{value:.7g}"
    # A year has no comma.
    text = f"{value:{',' * (abs(value) >= 1e4)}.{max(_decimals(value, 7), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def value_names(*values: object) -> list[str]:
    """Names values of one column. Several dates that all open a month stand for their months."""
    names = [value_name(each) for each in values]
    are_months = len(set(names)) > 1 and all(re.fullmatch(r"\d{4}-\d\d-01", each) for each in names)
    return [each[:7] for each in names] if are_months else names


def band_name(value: object) -> str:
    if isinstance(value, str) and (limits := re.fullmatch(r"(\d+) to (\d{5,})", value)):
        return " to ".join(f"{int(each):,}" for each in limits.groups())
    return MISSING if value is None else value_name(value)


def subgroup_name(values: Mapping[str, object]) -> str:
    return ", ".join(f"{called(name, 24)}: {band_name(value)}" for name, value in values.items())


def row_name(number: int, values: Mapping[str, object] | None) -> str:
    return subgroup_name(values or {}) or f"Row {number:,}"


def contrast_name(variable: str, start: object, end: object) -> str:
    return f"{called(variable, 30)}: {' → '.join(value_names(start, end))}"


def per_one(size: str) -> str:
    """Writes "per mile" for miles, "per million miles" for those, and "per unit of traffic" for the rest."""
    if not _NAMES_A_UNIT.fullmatch(size):
        return f"per unit of {size}"
    return f"per {size}" if _SCALE_WORDS.match(size) else f"per {re.sub('(?i)s$', '', size)}"


def by_time(response: str, time: str) -> str:
    """Writes "within 3,000 days" where the response is named for its unit, or else "before age passes 65"."""
    return (
        f"within {time} {response}"
        if re.fullmatch(_TIMES, response, re.I)
        else f"before {response} passes {time}"
    )


def risk_name(response: str, time: float) -> str:
    return f"risk of the event {by_time(response, f'{time:,.10g}')}"


def rate_name(events: str | None, trials: str | None, exposure: str | None, scale: float = 1) -> str:
    events, size = called(events or "rows", 28), called(trials or exposure or "", 28)
    if not size:
        return events if scale == 1 else f"{events} × {scale:,g}"
    if scale != 1:
        return f"{events} per {scale_name(scale)} {size}"
    return f"{events} as a share of {size}" if trials else f"{events} {per_one(size)}"

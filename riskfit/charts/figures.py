"""Numbers in words, with as many digits as they can bear."""

from math import floor, log10

from riskfit.posterior.estimates import Estimate

UNKNOWN = "–"


def _decimals(size: float, digits: int) -> int:
    return digits - 1 - floor(log10(abs(size))) if size else 0


def _written(value: float, decimals: int) -> str:
    if value and (decimals > 7 or abs(value) >= 1e12):
        return f"{value:.{min(max(decimals + floor(log10(abs(value))), 1), 15)}e}".replace(
            "-", "−", value < 0
        )
    return f"{value:z,.{min(max(decimals, 0), 7)}f}".replace("-", "−")


def figure(value: float | None, digits: int = 3, percent: bool = False) -> str:
    if value is None:
        return UNKNOWN
    value *= 100**percent
    return _written(value, _decimals(value, digits)) + "%" * percent


def beside(value: float | None, other: Estimate, percent: bool = False) -> str:
    """With the digits needed to see what `other` tells apart, or else 100.2 and 100.4 would both be 100."""
    if not value or other.lower is None or other.upper is None or other.lower == other.upper:
        return figure(value, percent=percent)
    digits = _decimals(other.upper - other.lower, 1) - _decimals(value, 1) + 1
    return figure(value, min(max(digits, 3), 10), percent)


def fixed(value: float | None, decimals: int = 1) -> str:
    return UNKNOWN if value is None else _written(value, decimals)


def ends(estimate: Estimate, percent: bool = False, unit: str = "%") -> tuple[str, str, str]:
    """The median and the limits, to two digits of the interval's width, and never rounded to a false zero."""
    values = [each and each * 100**percent for each in (estimate.median, estimate.lower, estimate.upper)]
    _, lower, upper = values
    width = 0 if lower is None or upper is None else upper - lower
    one_sign = bool(lower and upper and (lower > 0) == (upper > 0))

    def text(value: float | None) -> str:
        if value is None:
            return UNKNOWN
        decimals = _decimals(width, 2) if width else _decimals(value, 3)
        return _written(value, max(decimals, _decimals(value, 1)) if one_sign else decimals) + unit * percent

    median, low, high = map(text, values)
    return median, low, high


def spread(estimate: Estimate | None, percent: bool = False, unit: str = "%") -> str:
    """Such as "0.67 (0.57 to 0.78)"."""
    return UNKNOWN if estimate is None else "{} ({} to {})".format(*ends(estimate, percent, unit))

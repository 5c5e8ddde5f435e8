"""What an axis or a sentence calls a model's outcome."""

import re
from collections.abc import Mapping

from riskfit.analyses.regression.outcome import OutcomeLabel
from riskfit.charts.chart import short
from riskfit.model.design import Design
from riskfit.model.levels import MISSING
from riskfit.wording import listed


def denominator(design: Design | None, per: str) -> str | None:
    """The column of trials or exposure, where there is just one."""
    if design is None or per == "row":
        return None
    if per == "trial":
        return design.response.trials and short(design.response.trials.strip("`"))
    found = re.fullmatch(r"log(?:2|10)?\((`[^`]+`|[\w.]+)\)", " + ".join(design.recipes[0].offsets))
    return short(found[1].strip("`")) if found else None


def outcome_name(outcome: OutcomeLabel, design: Design | None = None) -> str:
    """Such as "rate of crashes per unit of traffic"."""
    response, size = short(outcome.response), denominator(design, outcome.per)
    if outcome.per == "trial":
        return f"rate of {response} out of {size or 'trials'}"
    if outcome.statistic != "mean":
        kind = "typical (median)" if outcome.statistic == "median" else "geometric mean of"
        return f"{kind} {response}" + (f" per unit of {size or 'exposure'}" if outcome.per != "row" else "")
    if outcome.per == "exposure":
        return f"rate of {response} per unit of {size or 'exposure'}"
    if outcome.event:
        return (
            f"probability that {response} is "
            f"{listed(map(short, outcome.event), most=3).replace(' and ', ' or ')}"
        )
    return f"probability of {response}" if outcome.is_risk else f"mean {response}"


def size_name(outcome: OutcomeLabel, design: Design | None = None) -> str:
    return (
        "observations" if outcome.per == "row" else f"total {denominator(design, outcome.per) or outcome.per}"
    )


def value_name(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.7g}" if isinstance(value, float) else short(str(value), 24)


def band_name(value: object) -> str:
    return MISSING if value is None else value_name(value)


def subgroup_name(values: Mapping[str, object]) -> str:
    return ", ".join(f"{short(name, 24)}: {band_name(value)}" for name, value in values.items())


def response_name(design: Design) -> str:
    """The checks count a yes or no as 1 or 0, whatever its labels."""
    response = design.response
    if response.levels and design.layout.family == "bernoulli":
        return f"{short(response.label, 12)} (1 is {short(response.levels.names[1], 8)})"
    return response.label


def contrast_name(variable: str, start: object, end: object) -> str:
    return f"{short(variable, 30)}: {value_name(start)} → {value_name(end)}"

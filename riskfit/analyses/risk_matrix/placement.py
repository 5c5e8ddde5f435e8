"""The placement of hazards on the matrix, as the probability of each cell and zone, and its plot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import Field

from riskfit.analyses.risk_matrix.hazards import (
    PROBABILITIES,
    SEVERITIES,
    Exceedance,
    FittedJob,
    Hazard,
    RiskMatrixQuestion,
    exceedance,
)
from riskfit.charts import chart as c
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate
from riskfit.records import Record
from riskfit.wording import listed

CELLS = [f"{level}{severity}" for level in reversed(PROBABILITIES) for severity in SEVERITIES]
# ICAO defines the levels in words only. These rates per flight hour are a convention of aircraft safety.
DEFAULT_THRESHOLDS = [1e-9, 1e-7, 1e-5, 1e-3]
DEFAULT_ZONES = {
    "intolerable": "5A 5B 5C 4A 4B 3A",
    "tolerable": "5D 5E 4C 4D 4E 3B 3C 3D 2A 2B 2C 1A",
    "acceptable": "3E 2D 2E 1B 1C 1D 1E",
}
ADVICE = {
    "intolerable": "Stop the activity, or bring the risk down before it goes on.",
    "tolerable": "Carry on only with controls in place and a manager's decision to accept what remains.",
    "acceptable": "Nothing more need be done.",
}
_DEFAULT_UNIT = Finding(
    code="default_thresholds",
    severity="warning",
    detail="Rates were placed by the default thresholds, which suit events per flight hour: "
    "0.001 or more is frequent, and each level below spans a factor of 100.",
    advice="For any other unit, such as per year or per patient, give your own `thresholds`.",
)
_ZONES = {"intolerable": c.VERMILLION, "tolerable": c.YELLOW, "acceptable": c.SKY}
_MOST_NAMED = 30
_LINES = 4


def zones_by_cell(given: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Cells may be moved between the default zones one by one. Zones of other names must cover the matrix."""
    placed = [(cell.strip().upper(), zone) for zone, cells in given.items() for cell in cells]
    for cell, count in Counter(cell for cell, _ in placed).items():
        if cell not in CELLS:
            detail = f"'{cell[:20]}' is not a cell. Write a level, 1 to 5, then a severity, A to E: '4B'."
            raise InputError("invalid_zones", detail, "/zones")
        if count > 1:
            raise InputError("invalid_zones", f"The cell {cell} is listed twice. Give it one zone.", "/zones")
    zones = dict(placed)
    if given.keys() <= DEFAULT_ZONES.keys():
        zones = {cell: zone for zone, cells in DEFAULT_ZONES.items() for cell in cells.split()} | zones
    if unplaced := [cell for cell in CELLS if cell not in zones]:
        detail = (
            f"No zone holds {', '.join(unplaced)}. List all 25 cells, or use only the names "
            f"{', '.join(DEFAULT_ZONES)} to move a few."
        )
        raise InputError("invalid_zones", detail, "/zones")
    return {cell: zones[cell] for cell in CELLS}


class Placement(Record):
    name: str | None = Field(description="As it was sent.")
    cell: str = Field(description="That of the median rate, but never level 5 where no event was counted.")
    zone: str = Field(description="That cell's.")
    advice: str | None = Field(description="For ICAO's zones.")
    cells: dict[str, float] = Field(description="The probability of each cell of the hazard's severity.")
    zones: dict[str, float] = Field(description="The probability of each zone.")
    rate: Estimate | None = Field(description="Where it was estimated.")
    job: str | None = Field(description="The ID of the job that gave the rate, if one did.")
    findings: list[Finding] = Field(description="Those of its counts, or of the job's prediction.")


class MatrixCell(Record):
    cell: str = Field(description="Its probability level and severity, such as `4C`.")
    probability: str = Field(description="The level's name, such as occasional.")
    severity: str = Field(description="The severity's name, such as major.")
    zone: str = Field(description="The zone that it lies in.")
    expected_hazards: float = Field(description="The hazards' probabilities of being here, added up.")


class RiskMatrix(Record):
    data: list[Placement] = Field(description="In the hazards' order.")
    thresholds: list[float] = Field(description="The rates at which levels 2, 3, 4 and 5 begin.")
    matrix: list[MatrixCell] = Field(description="Row by row, from 5A to 1E.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _placement(hazard: Hazard, found: Exceedance, zones: dict[str, str]) -> Placement:
    shares = np.abs(np.diff([1, *found.probabilities, 0]))
    cells = {f"{level}{hazard.severity}": shares[level - 1] for level in reversed(PROBABILITIES)}
    # Only the prior could make a hazard that has never happened frequent.
    highest = 4 if hazard.events == 0 else 5
    cell = f"{min(1 + int(np.sum(found.probabilities >= 0.5)), highest)}{hazard.severity}"
    return Placement(
        name=hazard.name,
        cell=cell,
        zone=zones[cell],
        advice=ADVICE.get(zones[cell]),
        cells=cells,
        zones={
            zone: sum(share for each, share in cells.items() if zones[each] == zone)
            for zone in zones.values()
        },
        rate=found.rate,
        job=found.job,
        findings=found.findings,
    )


def place_hazards(question: RiskMatrixQuestion, find_job: Callable[[str], FittedJob]) -> RiskMatrix:
    zones, thresholds = zones_by_cell(question.zones), question.thresholds or DEFAULT_THRESHOLDS
    data = []
    for index, hazard in enumerate(question.hazards):
        try:
            found = exceedance(hazard, np.array(thresholds), question, find_job)
        except InputError as error:
            field = error.pointer if error.pointer[1:] in Hazard.model_fields else "/row"
            raise InputError(
                error.code, f"Hazard {index + 1}: {error.detail}", f"/hazards/{index}{field}"
            ) from None
        data.append(_placement(hazard, found, zones))
    matrix = [
        MatrixCell(
            cell=cell,
            probability=PROBABILITIES[int(cell[0])],
            severity=SEVERITIES[cell[1]],
            zone=zone,
            expected_hazards=sum(placement.cells.get(cell, 0) for placement in data),
        )
        for cell, zone in zones.items()
    ]
    assumes_unit = question.thresholds is None and any(
        hazard.probability is None for hazard in question.hazards
    )
    return RiskMatrix(
        data=data, thresholds=thresholds, matrix=matrix, findings=[_DEFAULT_UNIT] if assumes_unit else []
    )


def _lines(hazards: list[tuple[int, Placement]]) -> list[str]:
    lines = []
    for number, hazard in hazards:
        chance = hazard.cells[hazard.cell]
        name = hazard.name or f"Hazard {number}"
        lines.append(c.short(name, 20) if chance >= 0.995 else f"{c.short(name, 15)} {chance:.0%}")
    return lines if len(lines) <= _LINES else [*lines[: _LINES - 1], f"and {len(lines) - _LINES + 1} more"]


def matrix_chart(found: RiskMatrix) -> c.Chart:
    hazards = defaultdict(list)
    for number, hazard in enumerate(found.data, 1):
        hazards[hazard.cell].append((number, hazard))
    zones = list(dict.fromkeys(cell.zone for cell in found.matrix))
    names = dict(zip(zones, c.distinct_names(zones), strict=True))
    colours = (
        {names[zone]: _ZONES[zone] for zone in zones}
        if set(zones) <= set(_ZONES)
        else c.cycled([*names.values()])
    )
    data = [
        {
            "x": f"{cell.cell[1]}: {cell.severity}",
            "y": f"{cell.cell[0]}: {cell.probability}",
            "zone": names[cell.zone],
            "hazards": _lines(hazards[cell.cell]),
        }
        for cell in found.matrix
    ]
    place = {"x": c.named("x", "Severity", labelAngle=0, orient="top"), "y": c.named("y", "Probability")}
    fill = c.colour_by("zone", colours) | {"legend": {"symbolOpacity": 0.6}}
    body = c.view(
        c.layer("rect", {"stroke": "white", "strokeWidth": 3, "fillOpacity": 0.6}, **place, fill=fill),
        c.layer("text", {"fontSize": 11, "dy": -18}, **place, text={"field": "hazards"}),
        width=620,
        height=340,
    )
    notes = [
        "Each hazard is in the cell of its median rate, with the probability of that cell where it is unsure."
    ]
    if len(found.data) <= _MOST_NAMED:
        # A cell may have no room for a whole name.
        for cell, own in sorted(hazards.items(), reverse=True):
            named = [c.short(each.name or f"Hazard {number}", 60) for number, each in own]
            notes += [f"{cell}: {listed(named, len(named), quote=False)}."] if named else []
    return c.chart("Risk matrix", notes, c.rows(data) | body)

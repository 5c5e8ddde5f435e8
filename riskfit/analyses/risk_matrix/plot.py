"""The plot of hazards in their cells of the 5 × 5 matrix."""

from collections import defaultdict

from riskfit.analyses.risk_matrix.placement import Placement, RiskMatrix
from riskfit.charts import chart as c

_ZONES = {"intolerable": c.VERMILLION, "tolerable": c.YELLOW, "acceptable": c.SKY}
_LINES = 4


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
    return c.chart("Risk matrix", notes, c.rows(data) | body)

"""Where each hazard falls, as the probability of each cell and zone."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from riskfit.errors import InputError
from riskfit.estimates import Estimate
from riskfit.findings import Finding
from riskfit.records import Record
from riskfit.risk_matrix.hazards import Hazard, RiskMatrixQuestion
from riskfit.risk_matrix.likelihood import FittedJob, Likelihood, likelihood
from riskfit.risk_matrix.matrix import ADVICE, DEFAULT_THRESHOLDS, PROBABILITIES, SEVERITIES, zones_by_cell

_DEFAULT_UNIT = Finding(
    code="default_thresholds",
    severity="warning",
    detail="Rates were placed by the default thresholds, which suit events per flight hour: "
    "0.001 or more is frequent, and each level below spans a factor of 100.",
    advice="For any other unit, such as per year or per patient, give your own `thresholds`.",
)


class Placement(Record):
    name: str | None
    cell: str = Field(description="That of the median rate, but never level 5 where no event was counted.")
    zone: str = Field(description="That cell's.")
    advice: str | None = Field(description="For ICAO's zones.")
    cells: dict[str, float] = Field(description="The probability of each cell of the hazard's severity.")
    zones: dict[str, float] = Field(description="The probability of each zone.")
    rate: Estimate | None = Field(description="Where it was estimated.")
    job: str | None
    findings: list[Finding] = Field(description="Those of its counts, or of the job's prediction.")


class MatrixCell(Record):
    cell: str
    probability: str
    severity: str
    zone: str
    expected_hazards: float = Field(description="The hazards' probabilities of being here, added up.")


class RiskMatrix(Record):
    data: list[Placement] = Field(description="In the hazards' order.")
    thresholds: list[float]
    matrix: list[MatrixCell] = Field(description="Row by row, from 5A to 1E.")
    findings: list[Finding]


def _placement(hazard: Hazard, found: Likelihood, zones: dict[str, str]) -> Placement:
    shares = np.abs(np.diff([1, *found.reaches, 0]))
    cells = {f"{level}{hazard.severity}": shares[level - 1] for level in reversed(PROBABILITIES)}
    # Only the prior could make a hazard that has never happened frequent.
    highest = 4 if hazard.events == 0 else 5
    cell = f"{min(1 + int(np.sum(found.reaches >= 0.5)), highest)}{hazard.severity}"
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
            found = likelihood(hazard, np.array(thresholds), question, find_job)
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
        data=data, thresholds=thresholds, matrix=matrix, findings=[_DEFAULT_UNIT] * assumes_unit
    )

"""A report as HTML that needs no other file."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from riskfit.charts.chart import Chart
from riskfit.charts.report import Report
from riskfit.findings import gravest_first
from riskfit.jobs import Parent

if TYPE_CHECKING:
    from jinja2 import Template

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Origin:
    job: Parent
    name: str | None
    finished_at: datetime
    versions: Mapping[str, str]
    dataset: str
    dataset_name: str | None
    rows: int
    reading_notes: Sequence[str]


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("riskfit.charts", "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("page.html")


def page(report: Report, origin: Origin, to_svg: Callable[[Chart], bytes]) -> str:
    request = {
        "dataset": origin.dataset,
        "model": origin.job.model,
        "sampler": origin.job.sampler.model_dump(),
    }
    findings = {(finding.code, finding.detail): finding for finding in report.findings}
    return _template().render(
        report=report,
        origin=origin,
        findings=gravest_first(findings.values()),
        request=json.dumps(request, indent=2, ensure_ascii=False),
        # As an image, an SVG can neither clash with another's IDs nor reach the page.
        image=lambda chart: f"data:image/svg+xml;base64,{base64.b64encode(to_svg(chart)).decode()}",
        policy=POLICY,
    )

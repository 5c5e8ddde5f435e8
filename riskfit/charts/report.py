"""The parts of a report, and its HTML page. All text is plain until the page escapes it."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from riskfit.charts.caveats import caveats
from riskfit.charts.chart import Chart
from riskfit.charts.labels import relabelled
from riskfit.charts.narrow import narrowed
from riskfit.charts.plot import PRIORS_ALONE
from riskfit.findings import Finding
from riskfit.jobs import Parent

if TYPE_CHECKING:
    from jinja2 import Template

MOST_TABLE_ROWS = 60
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
INTERVALS = (
    "Figures are medians. Each range in brackets is a 95% interval, and holds only as far as the model does."
)

# A plot's note of this goes under the methods.
_FEWER_DRAWS = re.compile(r" From ([\d,]+ of the [\d,]+ draws)\.")
_artist: ContextVar[Callable[[Chart], object] | None] = ContextVar("artist", default=None)


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int  # how many of the first columns hold words, where the rest hold figures
    total: int


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], total: int, labels: int = 1) -> Table:
    """Makes a table of the first rows, out of `total` in all."""
    return Table(columns, list(islice(rows, MOST_TABLE_ROWS)), labels, total)


@dataclass(frozen=True)
class Code:
    code: str


@dataclass(frozen=True)
class Section:
    heading: str
    parts: Sequence[str | Table | Chart | Code]

    def __post_init__(self) -> None:
        if start_drawing := _artist.get():
            for part in self.parts:
                if isinstance(part, dict):
                    start_drawing(part)


class Method(Section):
    """A section for an analyst, which comes after the caveats and may use the terms of the trade."""


def _for_the_page(chart: Chart) -> Chart:
    notes = _FEWER_DRAWS.sub("", " ".join(chart["title"]["subtitle"]))
    return narrowed(chart | {"title": chart["title"] | {"subtitle": [notes]}})


def _shortcuts(sections: Sequence[Section]) -> list[Section]:
    notes = [
        f"The figures under “{section.heading}” are from {found[1]}."
        for section in sections
        for part in section.parts
        if isinstance(part, dict) and (found := _FEWER_DRAWS.search(part["description"]))
    ]
    return [Method("Shortcuts for a large fit", [" ".join(dict.fromkeys(notes))])] if notes else []


@contextmanager
def drawing_ahead(to_svg: Callable[[Chart], bytes]) -> Iterator[Callable[[Chart], bytes]]:
    """Inside, each new section's charts are drawn while later ones are worked out. Gives their `to_svg`."""
    # Each chart is kept with its image, so that its ID cannot pass to another.
    images: dict[int, tuple[Chart, Future[bytes]]] = {}
    pool, context = ThreadPoolExecutor(1), copy_context()

    def started(chart: Chart) -> Future[bytes]:
        if id(chart) not in images:
            images[id(chart)] = chart, pool.submit(context.run, to_svg, _for_the_page(chart))
        return images[id(chart)][1]

    token = _artist.set(started)
    try:
        yield lambda chart: started(chart).result()
    finally:
        _artist.reset(token)
        pool.shutdown(cancel_futures=True)


def ahead(sections: Iterator[Section]) -> Iterable[Section]:
    """Makes the sections at once if a page is being drawn, so that their charts can start."""
    return list(sections) if _artist.get() else sections


@dataclass(frozen=True)
class Report:
    title: str
    answer: Sequence[str]
    evidence: Iterable[Section]  # a generator spares its work where only the answer is wanted
    findings: Sequence[Finding]
    limits: Sequence[str] = ()  # of the method, whatever the data


def opening(report: Report) -> list[str]:
    return [relabelled(sentence) for sentence in report.answer]


def intervals_note(level: float) -> str:
    return INTERVALS.replace("95%", f"{level * 100:g}%")


def weak_level_warning(level: float) -> list[str]:
    warning = (
        f"This goes by {level * 100:g}% intervals, as asked. Where there is no real difference, such an "
        f"interval still shows one about {1 - level:.0%} of the time."
    )
    return [warning] if level < 0.95 else []


def priors_alone(findings: Sequence[Finding]) -> list[str]:
    return [PRIORS_ALONE for each in findings if each.code == "prior_only"]


@dataclass(frozen=True)
class Provenance:
    job: Parent
    name: str | None
    finished_at: datetime
    versions: Mapping[str, str]
    dataset: str | None
    dataset_name: str | None
    rows: int
    reading_notes: Sequence[str]


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("riskfit.charts", "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("page.html")


def page(report: Report, origin: Provenance, to_svg: Callable[[Chart], bytes]) -> str:
    request = {
        **({"dataset": origin.dataset} if origin.dataset else {}),
        "model": origin.job.model,
        "sampler": origin.job.sampler.model_dump(),
    }
    sections = list(report.evidence)
    return _template().render(
        report=report,
        answer=opening(report),
        evidence=[each for each in sections if not isinstance(each, Method)],
        methods=[*(each for each in sections if isinstance(each, Method)), *_shortcuts(sections)],
        relabelled=relabelled,
        origin=origin,
        caveats=caveats(report.findings),
        request=json.dumps(request, indent=2, ensure_ascii=False),
        # As an image, an SVG can neither clash with another's IDs nor reach the page.
        image=lambda chart: f"data:image/svg+xml;base64,{base64.b64encode(to_svg(chart)).decode()}",
        described=lambda chart: _FEWER_DRAWS.sub("", chart["description"]),
        policy=POLICY,
    )

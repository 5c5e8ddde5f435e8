"""What a report is made of. All its text is plain, and is escaped when the page is written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from riskfit.charts.chart import Chart
from riskfit.findings import Finding

MOST_TABLE_ROWS = 60


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int  # how many of the first columns hold words, where the rest hold figures
    total: int


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], total: int, labels: int = 1) -> Table:
    """The first rows of `total`."""
    return Table(columns, list(islice(rows, MOST_TABLE_ROWS)), labels, total)


@dataclass(frozen=True)
class Section:
    heading: str
    parts: Sequence[str | Table | Chart]


@dataclass(frozen=True)
class Report:
    title: str
    answer: Sequence[str]
    evidence: Sequence[Section]
    findings: Sequence[Finding]
    limits: Sequence[str] = ()  # of the method, whatever the data

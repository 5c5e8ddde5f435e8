"""A fit's summary, for a person at a terminal."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rich.console import Console

from riskfit_client import Answer, Finding, Job
from service.cli.terminal import print_table, printable, results

_LONG = 12
COLOURS = {"critical": "bold red", "warning": "bold yellow", "info": "bold"}


def figure(value: float | None, sd: float | None) -> str:
    """Rounded where the second digit of the standard deviation falls: further digits are noise."""
    if value is None:
        return "-"
    if not sd:
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(sd))
    if decimals > 8 or abs(value) >= 1e15:
        digits = decimals + math.floor(math.log10(abs(value) or sd))
        return f"{value:.{min(max(digits, 1), 15)}e}"
    return f"{value:z.{max(decimals, 0)}f}"


def print_findings(findings: Iterable[Finding], console: Console) -> None:
    for finding in sorted(findings, key=lambda finding: list(COLOURS).index(finding["severity"])):
        console.print(
            f"\n{finding['severity'].capitalize()}: {finding['code']}", style=COLOURS[finding["severity"]]
        )
        text = printable(f"{finding['detail']} {finding['advice']}")
        console.print(
            textwrap.fill(text, min(console.width, 100), initial_indent="  ", subsequent_indent="  ")
        )


def _fixed(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _row(parameter: dict[str, Any]) -> list[str]:
    estimate = [figure(parameter[name], parameter["sd"]) for name in ("mean", "sd", "lower", "upper")]
    return [
        parameter.get("label", parameter["name"]),
        *estimate,
        _fixed(parameter["rhat"], 2),
        _fixed(parameter["ess_bulk"], 0),
    ]


def print_summary(job: Job, summary: Answer, diagnostics: Answer, level: float, everything: bool) -> None:
    model, seed = job.record["model"], job.record["sampler"]["seed"]
    if "program" in model:
        lengths = Counter(parameter["class"] for parameter in summary["parameters"])
        left_out, noun = (
            [name for name, length in lengths.items() if length > _LONG],
            "values of long variables",
        )
        title, about = f"Program {model['program']}", ""
    else:
        left_out, noun = ["r", "u"], "effects of groups and periods"
        title, about = model["formula"], f"{model['family']}, {model['link']} link, "
    shown = [each for each in summary["parameters"] if everything or each["class"] not in left_out]
    rows = f"{summary['rows_used']:,} rows, " if summary["rows_used"] else ""
    results.print(printable(title), style="bold")
    results.print(f"{about}{rows}seed {seed}\n")
    tail = 50 * (1 - level)
    print_table(
        ["parameter"], ["mean", "sd", f"{tail:g}%", f"{100 - tail:g}%", "R-hat", "ESS"], map(_row, shown)
    )
    if hidden := len(summary["parameters"]) - len(shown):
        results.print(f"and {hidden:,} {noun}, which --all lists")
    verdict = "Converged" if diagnostics["converged"] else "Convergence is in doubt"
    rhat, ess = _fixed(diagnostics["max_rhat"], 3), _fixed(diagnostics["min_ess_bulk"], 0)
    results.print(
        f"\n{verdict}: highest R-hat {rhat}, lowest ESS {ess}, {diagnostics['divergences']} divergences."
    )
    print_findings(summary.findings, results)
    results.print(f"\nKept as {job.id}")

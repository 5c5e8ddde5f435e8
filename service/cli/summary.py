"""A fit's summary, for a person at a terminal."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from rich.console import Console

from riskfit_client import Answer, Finding, Job
from service.cli.terminal import print_table, printable, results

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
    return [parameter["name"], *estimate, _fixed(parameter["rhat"], 2), _fixed(parameter["ess_bulk"], 0)]


def print_summary(job: Job, summary: Answer, diagnostics: Answer, level: float, everything: bool) -> None:
    model, seed = job.record["model"], job.record["sampler"]["seed"]
    shown = [
        parameter for parameter in summary["parameters"] if everything or parameter["class"] not in ("r", "u")
    ]
    results.print(printable(model["formula"]), style="bold")
    results.print(f"{model['family']}, {model['link']} link, {summary['rows_used']:,} rows, seed {seed}\n")
    tail = 50 * (1 - level)
    print_table(
        ["parameter"], ["mean", "sd", f"{tail:g}%", f"{100 - tail:g}%", "R-hat", "ESS"], map(_row, shown)
    )
    if hidden := len(summary["parameters"]) - len(shown):
        results.print(f"and {hidden:,} effects of groups and periods, which --all lists")
    verdict = "Converged" if diagnostics["converged"] else "Convergence is in doubt"
    rhat, ess = _fixed(diagnostics["max_rhat"], 3), _fixed(diagnostics["min_ess_bulk"], 0)
    results.print(
        f"\n{verdict}: highest R-hat {rhat}, lowest ESS {ess}, {diagnostics['divergences']} divergences."
    )
    print_findings(summary.findings, results)
    results.print(f"\nKept as {job.id}")

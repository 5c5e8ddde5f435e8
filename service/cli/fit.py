"""`riskfit fit`, and `riskfit example`, which writes data to try it on."""

import csv
import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from typer import Argument, Option

from riskfit_client import Client, Dataset, JobError
from riskfit_client.job import Progress as ProgressCallback
from service.cli.connection import connected
from service.cli.summary import print_findings, print_summary
from service.cli.terminal import DataDir, given, load_settings, messages, results, say
from service.stack import StackError

Text = str | None
Repeated = list[str] | None
Seed = Annotated[int | None, Option(help="Repeats an earlier fit exactly.")]
Chains = Annotated[int | None, Option(help="[default: 4]")]
Draws = Annotated[int | None, Option(help="For each chain.  [default: 1000]")]
Level = Annotated[
    float, Option(metavar="P", min=0.01, max=0.9999, help="The probability that an interval holds.")
]
AsJson = Annotated[bool, Option("--json", help="Print the job, summary and diagnostics as JSON.")]


def pairs_of(
    entries: Repeated, separator: str, example: str, at_first: bool = False
) -> dict[str, str] | None:
    pairs = {}
    for entry in entries or []:
        name, _, value = map(str.strip, (entry.partition if at_first else entry.rpartition)(separator))
        if not (name and value):
            raise typer.BadParameter(f"Write '{entry}' like {example}.")
        if name in pairs:
            raise typer.BadParameter(f"'{name}' is given twice.")
        pairs[name] = value
    return pairs or None


@contextmanager
def _progress_bar() -> Iterator[ProgressCallback]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task("checking", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)


def fit_and_print(
    client: Client,
    dataset: Dataset | None,
    model: dict[str, Any],
    sampler: dict[str, Any],
    level: float,
    everything: bool,
    as_json: bool,
) -> None:
    for note in dataset["notes"] if dataset else ():
        say(f"Note: {note}")
    try:
        with _progress_bar() as report:
            job = client.fit(dataset, model, report, sampler=sampler)
    except JobError as error:
        if error.code == "not_converged":
            print_findings(error.job.diagnostics().findings, messages)
        raise
    summary, diagnostics = job.summary(level=level), job.diagnostics()
    if as_json:
        print(json.dumps({"job": job.record, "summary": summary, "diagnostics": diagnostics}, indent=2))
    else:
        print_summary(job, summary, diagnostics, level, everything)


def fit(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="A table: CSV, a workbook and so on.")],
    formula: Annotated[str, Argument(help="Such as 'crashes ~ treated + (1 | site)'.")],
    family: Annotated[str, Option(help="Such as poisson, negbinomial, bernoulli or binomial.")],
    link: Annotated[Text, Option(help="In place of the family's usual link.")] = None,
    prior: Annotated[
        Repeated, Option(metavar="KEY=PRIOR", help="Such as 'b=normal(0, 1)'. May be repeated.")
    ] = None,
    parameter_formula: Annotated[
        Repeated, Option(metavar="FORMULA", help="Such as 'zi ~ region'. May be repeated.")
    ] = None,
    prior_only: Annotated[bool, Option("--prior-only", help="Draw from the priors alone.")] = False,
    event: Annotated[Text, Option(help="The label of a text response that counts as 1.")] = None,
    levels: Annotated[
        Text, Option(metavar="LOW,…,HIGH", help="An ordered response's levels, from lowest to highest.")
    ] = None,
    missing: Annotated[Text, Option(help="For gaps: error (the default), impute, level or drop.")] = None,
    seed: Seed = None,
    chains: Chains = None,
    draws: Draws = None,
    sheet: Annotated[Text, Option(help="The workbook's sheet.")] = None,
    read: Annotated[
        Repeated,
        Option(metavar="NAME=VALUE", help="An upload option, such as 'decimal=comma'. May be repeated."),
    ] = None,
    column_type: Annotated[
        Repeated, Option("--type", metavar="COLUMN=TYPE", help="Such as 'site=text'. May be repeated.")
    ] = None,
    level: Level = 0.95,
    everything: Annotated[bool, Option("--all", help="List each group's and period's effect too.")] = False,
    as_json: AsJson = False,
    data_dir: DataDir = None,
) -> None:
    """Fit a regression to a file and print its summary.

    Uses the service at RISKFIT_URL, or else the one running on this machine, or else starts its own.
    """
    formulas = pairs_of(parameter_formula, "~", "'zi ~ region'")
    model = given(
        formula=formula,
        family=family,
        link=link,
        priors=pairs_of(prior, "=", "'b=normal(0, 1)'"),
        parameter_formulas=formulas and {name: f"~ {terms}" for name, terms in formulas.items()},
        prior_only=prior_only,
        event=event,
        levels=levels and [name.strip() for name in next(csv.reader([levels], skipinitialspace=True))],
        missing=missing,
    )
    reading = given(sheet=sheet) | (pairs_of(read, "=", "'decimal=comma'") or {})
    if "types" in reading:
        raise typer.BadParameter("Give a column's type with --type, such as --type 'site=text'.")
    types = pairs_of(column_type, "=", "'site=text'")
    with connected(load_settings(data_dir=data_dir)) as client:
        dataset = client.upload(file, types, **reading)
        sampler = given(seed=seed, chains=chains, draws=draws)
        fit_and_print(client, dataset, model, sampler, level, everything, as_json)


def example(
    name: Annotated[
        str, typer.Argument(help="crashes, patients, yearly, occurrences, air or sea.")
    ] = "crashes",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="- is standard output.  [default: NAME.csv]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Draw another table from the same model.")] = None,
) -> None:
    """Write invented data to try, as CSV, and say what is true of it."""
    from riskfit.errors import suggestion
    from riskfit.examples import EXAMPLES

    if name not in EXAMPLES:
        raise typer.BadParameter(f"There is no example '{name}'.{suggestion(name, EXAMPLES)}")
    chosen = EXAMPLES[name]
    text = chosen.table(**given(seed=seed)).write_csv()
    file = output or Path(f"{name}.csv")
    if str(file) == "-":
        print(text, end="")
        return
    if file.is_file() and file.read_bytes() != text.encode():
        raise StackError(f"{file} exists and holds something else. Choose another name with --output.")
    file.write_text(text)
    truth = "\n".join(f"  {parameter} = {value:g}" for parameter, value in chosen.truth.items())
    command = shlex.join(["riskfit", "fit", str(file), chosen.formula, "--family", chosen.family])
    results.print(f"Wrote {file}. {chosen.about}.\n\nThe true values:\n{truth}\n\nFit it:\n  {command}")

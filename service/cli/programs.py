"""`riskfit run`, which runs a Stan program, and `riskfit programs`, which looks after the registered ones."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from riskfit_client import Client
from service.cli.connection import connected
from service.cli.fit import AsJson, Chains, Draws, Level, Repeated, Seed, fit_and_print, pairs_of
from service.cli.terminal import DataDir, given, load_settings, print_table, say

app = typer.Typer(
    help="Register, list and delete Stan programs.", no_args_is_help=True, rich_markup_mode=None
)


def _code_in(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise typer.BadParameter(f"{file} is not in UTF-8. Save it as that.") from None


def _registered(client: Client, file: Path, name: str) -> dict[str, Any]:
    """The newest program of this name, if its code is the same. Otherwise a new one."""
    code = _code_in(file)
    newest = next(client.programs(name=name), None)
    if newest and client.get(f"programs/{newest['id']}")["code"] == code:
        return newest
    program = client.register(code, name)
    for warning in program["warnings"]:
        say(f"Warning from stanc: {warning}")
    return program


def _values(entries: Repeated, example: str) -> dict[str, Any]:
    """A value is JSON where it can be read so, and otherwise text."""
    values: dict[str, Any] = pairs_of(entries, "=", example, at_first=True) or {}
    for name, text in values.items():
        with suppress(ValueError):
            values[name] = json.loads(text)
    return values


def _data_in(file: Path | None) -> dict[str, Any]:
    try:
        data = json.loads(file.read_bytes()) if file else {}
    except ValueError as error:
        raise typer.BadParameter(f"{file} is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise typer.BadParameter(f"{file} must hold one JSON object, with an entry for each variable.")
    return data


def run(
    program: Annotated[str, Argument(help="A .stan file, or the ID of a registered program.")],
    table: Annotated[
        Path | None, Argument(exists=True, dir_okay=False, help="A table for --set's expressions to read.")
    ] = None,
    data: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="A JSON file of data, as CmdStan takes.")
    ] = None,
    entry: Annotated[
        Repeated,
        Option(
            "--set",
            metavar="VARIABLE=VALUE",
            help="JSON or an expression, such as 'x=scale(year)'. May be repeated.",
        ),
    ] = None,
    option: Annotated[
        Repeated, Option(metavar="NAME=VALUE", help="Such as 'adapt_delta=0.95'. May be repeated.")
    ] = None,
    seed: Seed = None,
    chains: Chains = None,
    draws: Draws = None,
    level: Level = 0.95,
    everything: Annotated[bool, Option("--all", help="List the long variables too.")] = False,
    as_json: AsJson = False,
    data_dir: DataDir = None,
) -> None:
    """Run your own Stan program and print its summary.

    A file is registered first, unless it has been already. The service is found as for `fit`.
    """
    from_file, entries = _data_in(data), _values(entry, "'x=scale(year)'")
    options, file = _values(option, "'adapt_delta=0.95'"), Path(program)
    if not file.is_file() and not program.startswith("prog_"):
        raise typer.BadParameter(f"There is no file {program}.")
    with connected(load_settings(data_dir=data_dir)) as client:
        found = _registered(client, file, file.name) if file.is_file() else client.get(f"programs/{program}")
        # As in CmdStan, a file may hold more than one program needs.
        declared = {
            each["name"]: from_file[each["name"]] for each in found["data"] if each["name"] in from_file
        }
        dataset = client.upload(table) if table else None
        model = {"kind": "stan", "program": found["id"], "data": declared | entries, "options": options}
        sampler = given(seed=seed, chains=chains, draws=draws)
        fit_and_print(client, dataset, model, sampler, level, everything, as_json)


@app.command()
def add(
    file: Annotated[Path, Argument(exists=True, dir_okay=False)],
    name: Annotated[str | None, Option(help="By default the file's.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Check and register a program, and print its ID."""
    with connected(load_settings(data_dir=data_dir)) as client:
        print(_registered(client, file, name or file.name)["id"])


@app.command("list")
def list_all(data_dir: DataDir = None) -> None:
    """List the registered programs, newest first."""
    with connected(load_settings(data_dir=data_dir)) as client:
        rows = [(each["id"], each["name"], each["created_at"][:10]) for each in client.programs()]
    print_table(["id", "name", "registered"], [], rows)


@app.command()
def delete(
    program: Annotated[str, Argument(help="Its ID from `list`.")],
    cascade: Annotated[bool, Option("--cascade", help="Also delete the jobs that ran it.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Delete a program that no job uses."""
    with connected(load_settings(data_dir=data_dir)) as client:
        client.request("DELETE", f"programs/{program}", cascade=cascade)
    say("Deleted.")

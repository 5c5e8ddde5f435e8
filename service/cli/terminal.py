"""What the commands share at the terminal: their common options, and their output.

Results go to standard output, and everything else to standard error.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from service.stack import StackError

if TYPE_CHECKING:
    from service.settings import Settings

DataDir = Annotated[
    Path | None, typer.Option(help="Where the local service keeps its data and key.", metavar="DIR")
]
Host = Annotated[str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="0 takes any free port.  [default: 8000]")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def load_settings(**options: Any) -> "Settings":
    from pydantic import ValidationError

    from service.settings import Settings

    try:
        return Settings(**given(**options))
    except ValidationError as error:
        faults = (f"RISKFIT_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise StackError(" ".join(faults)) from None


WIDEST_TABLE = 10_000

# Without markup, `b_type[red]` is printed as it is.
results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """Escapes control characters, so that a column's name or a label cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    # A log on a full disk must not stop the service.
    with suppress(OSError):
        messages.print(printable(text))


def print_table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*labels, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in figures:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(printable, row))
    # At the terminal's own width Rich would cut names and digits short.
    Console(markup=False, emoji=False, highlight=False, width=WIDEST_TABLE).print(table)


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Shows a spinner in a terminal, or else prints a line, and ends with the time taken."""
    began = time.monotonic()
    if not messages.is_terminal:
        say(f"{doing} ...")
    columns = SpinnerColumn(), TextColumn(doing, markup=False), TimeElapsedColumn()
    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as spinner:
        spinner.add_task("")
        yield
    say(f"{doing}: done in {time.monotonic() - began:.0f} s")

"""What CmdStan writes: its draws, the names of their columns, and its messages."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
from pydantic import Field

from riskfit.arrays import Floats
from riskfit.draws import INDEX_COLUMNS, Draws
from riskfit.records import Record

MOST_MESSAGES = 100
_BLOCK_BYTES = 2**24
_LONGEST_MESSAGE = 1000
_PLACE = re.compile(r"\(in 'program\.stan', (line \d+, column \d+)[^)]*\)")
# CmdStan's settings, timings and advice, among which a program's own lines stand.
_ROUTINE = re.compile(
    r"Iteration: +\d+ / \d+ |Gradient evaluation took|1000 transitions using|Adjust your expectations"
    r"|Informational Message: The current Metropolis|(but if|If) this warning occurs|Rejecting initial value"
    r"|Error evaluating the log probability at|Stan can't start sampling from|Try specifying initial values"
    r"|(Elapsed Time: )?[\d.e+-]+ seconds \((Warm-up|Sampling|Total|Generated Quantities)\)"
)


def variable_of(column: str) -> str:
    return re.split(r"[.:]", column, maxsplit=1)[0]


def stan_name(column: str) -> str:
    """CmdStan's `a.1.2` is `a[1,2]`, a tuple's `t.3:1` is `t[3].1`, and `z.1.real` is `z[1].real`."""
    if column in INDEX_COLUMNS:
        return f"{column}__"  # No name in Stan can end so.
    return re.sub(r"(?:\.\d+)+", lambda found: f"[{found[0][1:].replace('.', ',')}]", column).replace(
        ":", "."
    )


def header_of(file: Path) -> list[str] | None:
    """The columns' names, once they have all been written."""
    with file.open("rb") as lines:
        line = next((each for each in lines if not each.startswith(b"#")), b"")
    return line.decode().strip().split(",") if line.endswith(b"\n") else None


def _blocks(file: Path, width: int) -> Iterator[Floats]:
    """Yields draws × columns. Read as one long column, a file takes the same time however wide it is."""
    with file.open("rb") as stream:
        next(each for each in stream if not each.startswith(b"#"))
        while lines := stream.readlines(_BLOCK_BYTES):
            if text := b"".join(each for each in lines if not each.startswith(b"#")).replace(b",", b"\n"):
                values = pl.read_csv(text, has_header=False, schema={"": pl.Float64}, quote_char=None)
                yield values.to_series().to_numpy().reshape(-1, width)


def read_draws(files: Sequence[Path], draws: int, tick: Callable[[], None]) -> Draws:
    """One file for each chain. The draws go by CmdStan's names for the columns."""
    columns = header_of(files[0]) or []
    found = Draws.empty(columns, len(files), draws)
    for chain, file in enumerate(files):
        first = 0
        for block in _blocks(file, len(columns)):
            found.put(chain, first, block.T)
            first += len(block)
            tick()
        if first != draws:
            raise EOFError(f"Chain {chain + 1} wrote {first} of {draws} draws.")
    return found


class Message(Record):
    text: str = Field(
        description="A line that the program printed, or Stan's reason for refusing some values."
    )
    count: int = Field(description="How often it came, over all chains.")
    in_sampling: bool = Field(
        description="Whether it came after warm-up, during which rejections are normal."
    )


class Messages(Record):
    data: list[Message] = Field(description=f"The first {MOST_MESSAGES} different lines, in order.")
    left_out: int = Field(description="How many further lines there were.")


def console_lines(file: Path) -> Iterator[tuple[str, bool]]:
    """Yields what is not routine, and whether it came after warm-up."""
    in_settings, in_sampling = False, False
    with file.open(encoding="utf-8", errors="replace") as lines:
        for line in map(str.strip, lines):
            in_sampling |= line.startswith("Iteration:") and line.endswith("(Sampling)")
            if line.startswith("method = ") or in_settings:
                in_settings = not line.startswith("num_threads = ")
            elif line and not _ROUTINE.match(line):
                text = _PLACE.sub(
                    r"(\1)", line.replace("Exception: ", "").replace("program_model_namespace::", "")
                )
                yield text[:_LONGEST_MESSAGE], in_sampling


def read_messages(files: Sequence[Path]) -> Messages:
    """Those of warm-up may take half the room, so that they cannot crowd out later ones."""
    counts, kept, left_out = Counter[tuple[str, bool]](), Counter[bool](), 0
    for file in files:
        for message in console_lines(file):
            if message in counts or kept[message[1]] < MOST_MESSAGES // 2:
                kept[message[1]] += message not in counts
                counts[message] += 1
            else:
                left_out += 1
    data = [Message(text=text, count=count, in_sampling=late) for (text, late), count in counts.items()]
    return Messages(data=data, left_out=left_out)

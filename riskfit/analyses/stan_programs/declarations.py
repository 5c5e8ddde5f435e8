"""What a program declares. stanc checks the code and lays it out, and the rest is read from that layout."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from pydantic import Field

from riskfit import toolchain
from riskfit.analyses.stan_programs.types import StanType, split, stan_type
from riskfit.errors import InputError
from riskfit.jobs import Stored
from riskfit.records import Record

MOST_CHARACTERS = 200_000
_STANC_PATIENCE_S = 20
_MOST_WARNINGS = 20
# With no comments, even spacing, and braces round every branch.
_LAYOUT = ("--auto-format", "--canonicalize=strip-comments,braces", "--max-line-length=1000000")
_HEADER = re.compile(r"(?:else )?(?:if |for |while |profile)\(|else(?= \{)")
_TYPE = re.compile(
    r"(?:array\[|tuple\(|(?:int|real|complex|simplex|(?:\w+_)?(?:vector|matrix|ordered)|cholesky_factor_co[vr]+)"
    r"[\[<]|(?:int|real|complex) )"
)


class ProgramVariable(Record):
    name: str = Field(description="As in the program.")
    type: str = Field(description="As declared, such as `array[N] int<lower=0>`.")

    @property
    def declared(self) -> StanType:
        return stan_type(self.type)


class Declarations(Record):
    data: list[ProgramVariable] = Field(description="What a job's `data` must give.")
    parameters: list[ProgramVariable] = Field(description="What is sampled.")
    transformed_parameters: list[ProgramVariable] = Field(description="Stored beside the parameters.")
    generated_quantities: list[ProgramVariable] = Field(
        description="Stored beside the parameters, and worked out again for predictions."
    )
    warnings: list[str] = Field(description="What stanc found doubtful, but not wrong.")

    @property
    def outputs(self) -> list[ProgramVariable]:
        return [*self.parameters, *self.transformed_parameters, *self.generated_quantities]


class Checked(Declarations):
    """A program as it is stored. `layout` is its code as stanc writes it out."""

    code: str
    layout: str


def stored_program(stored: Stored) -> Checked:
    return Checked.model_validate(stored.document("program"))


@dataclass(frozen=True)
class Statement:
    block: str
    text: str  # with its strings emptied
    conditions: tuple[str, ...]  # the headers of the loops and branches that it stands in

    @property
    def declares(self) -> list[tuple[ProgramVariable, str]]:
        """Each variable with the text of its first value, which is empty where it has none."""
        if not _TYPE.match(self.text):
            return []
        words = split(self.text.removesuffix(";"), " ")
        count = 2 if words[0].startswith("array[") else 1
        pairs = (each.partition(" = ") for each in split(" ".join(words[count:]), ","))
        return [(ProgramVariable(name=name, type=" ".join(words[:count])), value) for name, _, value in pairs]


def _header(text: str, opened: list[list[str]]) -> str:
    """That of the block, function, loop or branch with which the text starts, if any."""
    if opened in ([], [["functions"]]):
        return text[: max(text.find("{"), 0)].strip()
    if not (found := _HEADER.match(text)) or found[0] == "else":
        return found[0] if found else ""
    return text[: text.index(")", found.end() + len(split(text[found.end() :], ")")[0])) + 1]


def statements(layout: str) -> Iterator[Statement]:
    """Lines are no guide: stanc adds no braces to `for (v in x)`, and may put its whole body on one."""
    opened: list[list[str]] = []  # for each brace, the headers before it
    for text in " ".join(re.sub(r'"[^"]*"', '""', layout).split()).split(";"):
        headers, closed = list[str](), list[str]()
        while (text := text.lstrip()) and (start := text[0] if text[0] in "{}" else _header(text, opened)):
            text = text.removeprefix(start)
            if start == "{":
                opened.append(headers or [""])
                headers = []
            elif start == "}":
                closed = opened.pop()
            elif start.split()[0] == "else":
                # It depends on every condition before it.
                headers = [*closed[:-1], f"{closed[-1]} {start}"]
            else:
                headers.append(start)
        if text:
            block, *conditions = chain(*opened, headers)
            yield Statement(block, f"{text};", tuple(conditions))


def declared_in(layout: str, block: str) -> list[ProgramVariable]:
    """A block's own variables, without those that are local to a loop or to braces."""
    own = (each for each in statements(layout) if each.block == block and not each.conditions)
    return [variable for each in own for variable, _ in each.declares]


def _stanc(code: str, *options: str) -> subprocess.CompletedProcess[str]:
    command = [str(toolchain.tools() / "bin/cmdstan/bin/stanc"), "--color=never", *options, "-"]
    try:
        done = subprocess.run(
            command,
            input=code,
            env={},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_STANC_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        detail = f"stanc took over {_STANC_PATIENCE_S} seconds to check this program. Make it simpler."
        raise InputError("invalid_program", detail, "/code") from None
    if done.returncode:
        raise InputError("invalid_program", _fault(done.stderr), "/code")
    return done


def _fault(complaint: str) -> str:
    """stanc gives the place, then an excerpt between two rules, then the cause."""
    found = re.search(
        r"^(\w+ error) in 'stdin', (line \d+, column \d+).*^ +-{40,}\n(.*)", complaint, re.M | re.S
    )
    text = f"{found[1]} at {found[2]}: {found[3]}" if found else f"stanc could not read it: {complaint}"
    return " ".join(text.split())[:2000]


def _refuse_at(code: str, position: int, why: str) -> InputError:
    line, column = code.count("\n", 0, position) + 1, position - code.rfind("\n", 0, position) - 1
    return InputError("invalid_program", f"Refused at line {line}, column {column}: {why}", "/code")


def check_program(code: str) -> Checked:
    """Raises InputError with Stan's line and column. A function with no body is a fault to stanc itself."""
    code.encode()  # Raises for half of a surrogate pair.
    code = code.removeprefix("\ufeff")
    # Even in a comment, so that nothing rests on our reading of comments being the same as stanc's.
    if (position := code.find("#include")) >= 0:
        why = "a program may not use #include, even in a comment. Paste in the code that it stands for."
        raise _refuse_at(code, position, why)
    if (position := code.find("\0")) >= 0:
        raise _refuse_at(code, position, "this is a NUL character. Save the file as UTF-8.")
    # Laying out does not check types, and only translating finds every fault.
    warnings = _stanc(code, "--o=/dev/null").stderr.split("Warning in 'stdin', ")[1:]
    layout = _stanc(code, *_LAYOUT).stdout
    checked = Checked(
        code=code,
        layout=layout,
        warnings=[f"At {' '.join(each.split())[:1000]}" for each in warnings[:_MOST_WARNINGS]],
        data=declared_in(layout, "data"),
        parameters=declared_in(layout, "parameters"),
        transformed_parameters=declared_in(layout, "transformed parameters"),
        generated_quantities=declared_in(layout, "generated quantities"),
    )
    if not checked.outputs:
        detail = "The program has no parameters and no generated quantities, so a job would give nothing."
        raise InputError("invalid_program", detail, "/code")
    return checked

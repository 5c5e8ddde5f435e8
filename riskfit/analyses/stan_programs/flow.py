"""Which data a variable is worked out from. It goes by names, so it may find too many, but not too few."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from riskfit.analyses.stan_programs.declarations import Checked, Statement, statements
from riskfit.analyses.stan_programs.types import split

LOG_LIK = "log_lik"
# The model block can change nothing that is stored, and a function nothing but its own variables.
_BLOCKS = ("transformed data", "transformed parameters", "generated quantities")
_NAME = re.compile(r"(?<![\w.])[a-zA-Z]\w*+(?!\()")
SIZE = re.compile(r"\b(?:size|rows|cols|num_elements|dims)\(\w+\)")
_DENSITY = re.compile(r"_lu?p([md])f\((\w+)(?:\[[^|]*?\])? ?[|)]")
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")
RETURNED = "return"  # stands for a function's value, and can be no variable's name


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


@dataclass(frozen=True)
class Setting:
    """One place where a variable gets a value."""

    name: str
    indices: str  # of the part that is set, such as `[n, 2]`
    value: str
    block: str
    conditions: tuple[str, ...]
    type: str = ""  # where this is its declaration

    @property
    def text(self) -> str:
        """All that the value may depend on."""
        return " ".join([self.type, self.indices, self.value, *self.conditions])


def _assigned(statement: Statement) -> Iterator[Setting]:
    place, words = (statement.block, statement.conditions), split(statement.text, " ")
    if declared := statement.declares:
        yield from (Setting(each.name, "", value, *place, each.type) for each, value in declared)
    elif words[0] == RETURNED:
        yield Setting(RETURNED, "", " ".join(words[1:]), *place)
    elif words[1:] and words[1] in _ASSIGNMENTS:
        value = " ".join(words[2:] if words[1] == "=" else words)
        # The target is a name with any indices, or several in brackets to unpack a tuple.
        for target in split(words[0][1:-1], ",") if words[0].startswith("(") else words[:1]:
            for name in _NAME.findall(target)[:1]:
                yield Setting(name, target.removeprefix(name), value, *place)


def _with_jumps(body: Sequence[Statement]) -> Iterator[Statement]:
    """What decides a `break` or a `continue` is a condition of all else in its loop."""
    jumps = []
    for headers in (each.conditions for each in body if each.text in ("break;", "continue;")):
        depth = max(at + 1 for at, each in enumerate(headers) if each.startswith(("for (", "while (")))
        jumps.append((headers[:depth], headers[depth:]))
    for each in body:
        more = [test for loop, tests in jumps if each.conditions[: len(loop)] == loop for test in tests]
        yield replace(each, conditions=(*each.conditions, *more))


@dataclass(frozen=True)
class Flow:
    program: Checked
    settings: dict[str, list[Setting]]

    @classmethod
    def of(cls, program: Checked, body: Sequence[Statement] | None = None) -> "Flow":
        """Of the program's own blocks, or else of the `body` of one of its functions."""
        if body is None:
            body = [each for each in statements(program.layout) if each.block in _BLOCKS]
        settings = defaultdict(list)
        for statement in _with_jumps(body):
            for each in _assigned(statement):
                settings[each.name].append(each)
        return cls(program, dict(settings))

    def sources(self, names: Iterable[str], with_sizes: bool = False) -> set[str]:
        """The names, and all whose values they read. `with_sizes` adds those of which they read the size."""
        found, waiting = set[str](), set(names)
        while waiting:
            found.add(name := waiting.pop())
            for each in self.settings.get(name, ()):
                waiting |= names_in(each.text if with_sizes else SIZE.sub("", each.text)) - found
        return found

    def scored(self) -> tuple[str, bool] | None:
        """The variable of the data that `log_lik` scores, if that is plain, and whether by its mass."""
        data = {each.name for each in self.program.data}
        texts = [each.text for name in self.sources([LOG_LIK]) for each in self.settings.get(name, ())]
        found = {
            (name, kind == "m") for text in texts for kind, name in _DENSITY.findall(text) if name in data
        }
        # A hurdle has a mass at zero and a density elsewhere, and counts as a density.
        return min(found) if len({name for name, _ in found}) == 1 else None

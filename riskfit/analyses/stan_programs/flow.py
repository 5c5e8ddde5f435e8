"""Which data a variable is worked out from. It goes by names, so it may find too many, but not too few."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from riskfit.analyses.stan_programs.declarations import Checked, Statement, declared_in, statements
from riskfit.analyses.stan_programs.types import split

LOG_LIK = "log_lik"
# The model block and functions can change nothing that is stored.
_BLOCKS = ("transformed data", "transformed parameters", "generated quantities")
_NAME = re.compile(r"(?<![\w.])[a-zA-Z]\w*+(?!\()")
_SIZE = re.compile(r"\b(?:size|rows|cols|num_elements|dims)\(\w+\)")
_DENSITY = re.compile(r"_lu?p([md])f\((\w+)(?:\[[^|]*?\])? ?[|)]")
_SUMMARY = re.compile(
    r"\b(mean|sd|variance|sum|prod|min|max|quantile|norm[12]|dot_self|cumulative_sum|sort_\w+|rank|qr\w*|svd\w*)\("
)
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


def _assigned(statement: Statement) -> list[tuple[str, str]]:
    """Each variable that it sets, with all the text that the value may depend on."""
    if declared := statement.declares:
        pairs = [(variable.name, f"{variable.type} {value}") for variable, value in declared]
    elif (words := split(statement.text, " "))[1:] and words[1] in _ASSIGNMENTS:
        # The target is a name with any indices, or several in brackets to unpack a tuple.
        targets = split(words[0][1:-1], ",") if words[0].startswith("(") else words[:1]
        pairs = [(name, statement.text) for target in targets for name in _NAME.findall(target)[:1]]
    else:
        pairs = []
    return [(name, " ".join([text, *statement.conditions])) for name, text in pairs]


@dataclass(frozen=True)
class Flow:
    program: Checked
    settings: dict[str, list[tuple[str, str]]]  # for each variable, the block and text of all that sets it

    @classmethod
    def of(cls, program: Checked) -> "Flow":
        settings = defaultdict(list)
        for statement in statements(program.layout):
            for name, text in _assigned(statement) if statement.block in _BLOCKS else ():
                settings[name].append((statement.block, text))
        return cls(program, dict(settings))

    def sources(self, names: Iterable[str], with_sizes: bool = False) -> set[str]:
        """The names, and all whose values they read. `with_sizes` adds those of which they read the size."""
        found, waiting = set[str](), set(names)
        while waiting:
            found.add(name := waiting.pop())
            for _, text in self.settings.get(name, ()):
                waiting |= names_in(text if with_sizes else _SIZE.sub("", text)) - found
        return found

    def scored(self) -> tuple[str, bool] | None:
        """The variable of the data that `log_lik` scores, if that is plain, and whether by its mass."""
        data = {each.name for each in self.program.data}
        texts = [text for name in self.sources([LOG_LIK]) for _, text in self.settings.get(name, ())]
        found = {
            (name, kind == "m") for text in texts for kind, name in _DENSITY.findall(text) if name in data
        }
        # A hurdle has a mass at zero and a density elsewhere, and counts as a density.
        return min(found) if len({name for name, _ in found}) == 1 else None

    def summary_of(
        self, changed: Collection[str], sizes: Collection[str], name: str, is_total: bool
    ) -> str | None:
        """Names something behind `name` that sums up the `changed` data, whose rows `sizes` count.

        A generated quantity that `is_total` is meant to sum up its rows, and only what precedes it counts.
        """
        prepared = {
            each.name: each.declared
            for each in declared_in(self.program.layout, "transformed data")
            if self.sources([each.name]) & set(changed)
        }
        by_row = {*changed, *prepared}
        for source in sorted(self.sources([name])):
            declared = prepared.get(source)
            if declared and not self.sources(names_in(" ".join(declared.sizes)), True) & {*sizes, *changed}:
                return source
            for block, text in self.settings.get(source, ()):
                for call in () if is_total and block == _BLOCKS[-1] else _SUMMARY.finditer(text):
                    argument = _SIZE.sub("", split(text[call.end() :], ")")[0])
                    # `x[n]` is one row, where `x` and `x[ : , k]` are all of them.
                    whole = {each for each in by_row if re.search(rf"\b{each}\b(?!\[\w+[,\]])", argument)}
                    if whole:
                        return f"{call[1]}({min(whole)})"
        return None

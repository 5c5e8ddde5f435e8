"""Finds where a prediction rests on a summary of the rows, such as their mean.

Stan would work that out afresh from the new rows, so a row's answer would change with its companions.
Reading the code finds the usual cases before a job is queued, and names them. `mixed_rows` finds the rest.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from riskfit.analyses.stan_programs.declarations import Checked, Statement, statements
from riskfit.analyses.stan_programs.flow import RETURNED, SIZE, Flow, Setting, names_in
from riskfit.analyses.stan_programs.types import split, stan_type

_SUMS_UP = re.compile(
    r"mean|sd|variance|sum|prod|min|max|quantile|norm[12]|(columns_)?dot_(self|product)|cumulative_sum"
    r"|log_sum_exp|(log_)?softmax|crossprod|sort_\w+|rank|qr\w*|svd\w*"
)
_CALL = re.compile(r"\b(\w+)\(")
_LOOP = re.compile(r"for \((\w+) in (.*)\)$")
_ELEMENT = re.compile(r"\w+\[[^][]*\]")

# The arguments that the program's own functions sum up, by function and position. It is true where the
# function goes on to apply the summary to rows, and false where that may be a plain total.
Functions = Mapping[tuple[str, int], bool]


@dataclass(frozen=True)
class _Summary:
    words: str
    setting: Setting
    of: str  # the text that is summed up
    is_applied: bool = False


def _arguments(text: str, start: int) -> list[str]:
    return split(split(text[start:], ")")[0].replace(" | ", ", "), ",")


class _Rows:
    """Follows the `changed` data, whose rows `sizes` count, through some blocks or a function."""

    def __init__(
        self, flow: Flow, changed: Collection[str], sizes: Collection[str], functions: Functions
    ) -> None:
        self._flow, self._changed, self._functions = flow, set(changed), functions
        self._counts, self._by_row = set(sizes), set(changed)
        # Settings are in the order of their declarations, so one pass is enough.
        for name, settings in flow.settings.items():
            declared = [stan_type(each.type) for each in settings if each.type]
            if any(self._counts_rows(size) for each in declared for size in each.sizes):
                self._by_row.add(name)
            elif any(each.base == "int" and not each.sizes for each in declared) and any(
                self._counts_rows(each.value) for each in settings
            ):
                self._counts.add(name)
        self._new = {name for name in self._by_row if self._is_new(name)}

    def _counts_rows(self, text: str) -> bool:
        measured = " ".join(each for each in SIZE.findall(text) if not each.startswith("cols"))
        return bool(names_in(text) & self._counts or names_in(measured) & self._by_row)

    def _is_new(self, text: str) -> bool:
        return bool(self._flow.sources(names_in(SIZE.sub("", text))) & self._changed)

    def _whole(self, text: str) -> str | None:
        """`x[n]` is one row, where `x` and `x[ : , k]` are all of them."""
        bare = re.sub(r"\w+\[(?=\w+(?: [-+] \w+)?[,\]])", "[", SIZE.sub("", text))
        return min(names_in(bare) & self._new, default=None)

    def _calls(self, setting: Setting, text: str) -> Iterator[_Summary]:
        for call in _CALL.finditer(text):
            for position, argument in enumerate(_arguments(text, call.end())):
                is_applied = self._functions.get((call[1], position))
                if (is_applied is not None or _SUMS_UP.fullmatch(call[1])) and (x := self._whole(argument)):
                    is_nested = any(self._calls(setting, argument))
                    yield _Summary(f"{call[1]}({x})", setting, argument, is_applied or is_nested)

    def _ends(self, setting: Setting) -> Iterator[_Summary]:
        """As in `x - x[1]`. Setting the first row of one variable from that of another is no such thing."""
        for name, index in re.findall(r"\b(\w+)\[(\w+)[,\]]", setting.value):
            is_fixed = index.isdigit() or index in self._counts
            if name in self._new and is_fixed and not re.match(rf"\[{index}\b", setting.indices):
                yield _Summary(f"{name}[{index}]", setting, "")

    def _is_carried(self, setting: Setting) -> bool:
        """Whether a loop over the rows builds it up, as in `total += x[n]`, and never starts it afresh."""
        for depth, header in enumerate(setting.conditions, 1):
            if not (loop := _LOOP.match(header)) or loop[1] in names_in(_ELEMENT.sub("", setting.indices)):
                continue
            if (loop[2] in self._by_row or self._counts_rows(loop[2])) and all(
                setting.name in names_in(each.text)
                for each in self._flow.settings[setting.name]
                if each.conditions[:depth] == setting.conditions[:depth]
            ):
                return self._is_new(setting.name)
        return False

    def summaries(self, name: str) -> list[_Summary]:
        """All behind `name`. One is applied if a value for each row, or another summary, is made from it."""
        sources, found = self._flow.sources([name]), list[_Summary]()
        for setting in (each for source in sorted(sources) for each in self._flow.settings.get(source, ())):
            found += [*self._calls(setting, setting.text), *self._ends(setting)]
            is_prepared = setting.block == "transformed data" and setting.type and not setting.conditions
            is_summary = is_prepared and setting.name not in self._by_row and self._is_new(setting.name)
            if is_summary or self._is_carried(setting):
                found.append(_Summary(setting.name, setting, setting.value))
        summed = [names_in(each.of) - {each.setting.name} for each in found]
        applied = self._flow.sources((sources & self._by_row).union(*summed))
        return [replace(each, is_applied=each.is_applied or each.setting.name in applied) for each in found]


def _functions(program: Checked) -> Functions:
    bodies = defaultdict[str, list[Statement]](list)
    for each in statements(program.layout):
        if each.block == "functions" and each.conditions:
            bodies[each.conditions[0]].append(replace(each, conditions=each.conditions[1:]))
    flows = {header: Flow.of(program, body) for header, body in bodies.items()}
    found: dict[tuple[str, int], bool] = {}
    # A function may call a later one, or itself.
    while True:
        before = dict(found)
        for header, flow in flows.items():
            call = next(each for each in _CALL.finditer(header) if each[1] != "tuple")
            for position, argument in enumerate(_arguments(header, call.end())):
                if summaries := _Rows(flow, argument.split()[-1:], (), found).summaries(RETURNED):
                    key = call[1], position
                    found[key] = found.get(key, False) or any(each.is_applied for each in summaries)
        if found == before:
            return found


def summary_behind(flow: Flow, name: str, changed: Collection[str], sizes: Collection[str]) -> str | None:
    """Names a summary of the `changed` data, whose rows `sizes` count, on which a quantity rests.

    The generated quantities may end by summing up their rows, as a total of the predictions does.
    """
    found = _Rows(flow, changed, sizes, _functions(flow.program)).summaries(name)
    harmful = (each for each in found if each.is_applied or each.setting.block != "generated quantities")
    return next((each.words for each in harmful), None)

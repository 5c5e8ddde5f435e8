"""Guards against a `cens()` that says the opposite of what was meant, or is off by one.

Most files mark the event with 1, and `cens()` marks its absence so. The times alone can seldom tell the two
apart, so the column's name and labels decide. Where they do not, the fit carries a warning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Name, Node, names_in, source, unwrapped
from riskfit.findings import Finding
from riskfit.model.censoring.bounds import INTERVAL, LEFT, NONE, RIGHT, Bounds
from riskfit.model.censoring.reading import WORDS, codes_of
from riskfit.model.design import Response
from riskfit.model.families.family import Family
from riskfit.model.formula.editing import with_censoring
from riskfit.model.rows import Rows
from riskfit.model.spec import RegressionSpec

_CENSORED = re.compile(
    r"^(c|rc|cen|cnsr|cens.*|alive|living|surviv.*|ongoing|open|active|running|working|suspen.*|lost|cap|"
    r"capped|topcoded|right|limit)$"
)
_EVENT = re.compile(
    r"^(events?|dead|deaths?|died|deceased|fail.*|fatal.*|killed|observed|uncensored|occurred|happened|"
    r"relapse.*|recur.*|crash.*|injur.*|arrest.*|broke.*|delta)$"
)
# As a column of 0 and 1 it nearly always marks the event. As one of several codes it says nothing.
_FLAGS = re.compile(r"^(f?status|outcome)$")
_NEGATIONS = {"no", "not", "non", "without", "free"}
_BELOW = re.compile(r"(?i)<|below|non.?detect|undetect|(\b|_)(nd|bdl|lod|loq)(\b|_)")
_FEWEST_TIED, _LEAST_TIED_SHARE = 5, 0.1

Meaning = Literal["censored", "event"] | None


@dataclass(frozen=True)
class Coded:
    """The training rows of a model in which some are censored."""

    family: Family
    response: Response
    rows: Rows
    bounds: Bounds
    weights: Floats


def _meaning(text: str, is_flag: bool = False, is_negated: bool = False) -> Meaning:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    is_censored, is_event = (any(map(each.match, words)) for each in (_CENSORED, _EVENT))
    is_event |= is_flag and not is_censored and any(map(_FLAGS.match, words))
    if is_censored == is_event:
        return None
    return "censored" if is_censored ^ is_negated ^ bool(_NEGATIONS & set(words)) else "event"


def _what_is_marked(name: str, values: pl.Series, is_censored: Bools) -> Meaning:
    """Says what the column's name or labels make of the rows that were read as censored."""
    marked, rest = (
        {str(each).lower() for each in values.filter(at).unique().head(20)}
        for at in (is_censored, ~is_censored)
    )
    yes, no = {"1", "1.0", "true", "yes", "y"}, {"0", "0.0", "false", "no", "n"}
    if marked <= yes and rest <= no:
        return _meaning(name, is_flag=True)
    if marked <= no and rest <= yes:
        return _meaning(name, is_flag=True, is_negated=True)
    if any(_meaning(each) == "event" for each in rest) or any(
        _meaning(each) == "censored" for each in marked
    ):
        return "censored"
    return "event" if any(_meaning(each) == "event" for each in marked) else None


def _in_words(node: Node, is_reversed: bool = False, word: str = "right") -> str:
    return f'ifelse(({source(node)}) == {int(not is_reversed)}, "{word}", "none")'


def _with_code(spec: RegressionSpec, code: str) -> dict[str, Any]:
    formula = with_censoring(spec.formula, code)
    return spec.model_copy(update={"formula": formula}).model_dump(mode="json", exclude_defaults=True)


def _is_spelt_out(node: Node, rows: Rows) -> bool:
    values = rows.labels(node)
    return values.dtype == pl.String and values.str.to_lowercase().is_in([*WORDS]).all()


def _pile(coded: Coded) -> float | None:
    """Gives the one limit that many censored rows share, if they do."""
    is_right = coded.bounds.kind == RIGHT
    limits = np.unique(coded.bounds.lower[is_right])
    return float(limits[0]) if len(limits) == 1 and coded.weights @ is_right >= _FEWEST_TIED else None


def _refuse_floor(node: Node, coded: Coded) -> None:
    """A flag for readings below a detection limit would be read as saying that they are above it."""
    bounds, pile = coded.bounds, _pile(coded)
    limits, exact = (bounds.lower[bounds.kind == kind] for kind in (RIGHT, NONE))
    if len(np.unique(exact)) < 2:
        return
    is_named = _BELOW.search(source(node)) and np.median(limits) < np.median(exact)
    is_lowest = limits.min() <= exact.min()
    if is_lowest and (
        pile is not None or (is_named and len(np.unique(limits)) <= len(limits) / _FEWEST_TIED)
    ):
        detail = (
            f"cens({source(node)}) says that {len(limits):,} rows are above their values, but these are "
            "the lowest, as readings below a detection limit would be. If they are at most that, write "
            f"cens({_in_words(node, word='left')}) or, if it is right as it stands, cens({_in_words(node)})."
        )
        raise InputError("censoring_reversed", detail, "/formula")


def _is_plain(node: Node, coded: Coded) -> bool:
    """A rule about the outcome itself, such as `time >= 365`, leaves no doubt, and nor does a ceiling."""
    is_rule = set(names_in(node)) & set(coded.response.columns)
    return bool(is_rule) or coded.response.is_capped or _pile(coded) == coded.bounds.limit.max()


def _ends_with_events(bounds: Bounds, weights: Floats) -> bool:
    """Follow-up that ends at one time leaves a pile of rows there, which cannot all have had the event."""
    is_last = bounds.limit == bounds.limit.max()
    tied = weights @ is_last
    is_pile = tied >= max(_FEWEST_TIED, _LEAST_TIED_SHARE * weights.sum())
    return bool(is_pile and (bounds.kind[is_last] == NONE).all())


def _reversal_findings(node: Node, coded: Coded, spec: RegressionSpec) -> Iterator[Finding]:
    rows, bounds, is_censored = coded.rows, coded.bounds, coded.bounds.kind == RIGHT
    names = [name for name in names_in(node) if name in rows.table]
    meaning = (
        _what_is_marked(names[0], rows.table.get_column(names[0]), is_censored) if len(names) == 1 else None
    )
    censored, rest = (f"{coded.weights @ each:,.0f}" for each in (is_censored, ~is_censored))
    reading = f"cens({source(node)}) says that {rest} " + (
        f"had the event and that {censored} had not yet"
        if coded.response.is_time
        else f"are exact and that {censored} are above their values"
    )
    is_piled = not coded.family.is_discrete and _ends_with_events(bounds, coded.weights)
    if meaning == "event" or is_piled:
        sign = (
            f"many rows end at {bounds.limit.max():g}, as if follow-up stopped there, and all count as events"
            if is_piled
            else f"'{names[0]}' seems to mark the event itself"
        )
        detail = (
            f"{reading}, but {sign}. In cens(), 1 or true means that the event had not happened. Write "
            f"cens({_in_words(node, True)}) or, if it is right as it stands, cens({_in_words(node)})."
        )
        raise InputError("censoring_reversed", detail, "/formula")
    # Whoever writes `1 - d` or `status != 2` has thought about it.
    is_negated = not isinstance(unwrapped(node), Name) and re.search(r"!|\bnot\b|^\(?1 - ", source(node))
    if meaning is None and not is_negated:
        yield Finding(
            code="check_censoring",
            severity="warning",
            detail=f"{reading}. If those two are the wrong way round, every figure here is wrong.",
            advice="In cens(), 1 or true means that the event had not happened. "
            "If it marks the event in your "
            f"data, fit `next_model`. If not, write cens({_in_words(node)}), and this warning goes.",
            next_model=_with_code(spec, _in_words(node, True)),
        )


def _cap_findings(node: Node, coded: Coded, spec: RegressionSpec) -> Iterator[Finding]:
    """A cap of "5 or more" that is coded as right-censored at 5 is "6 or more" to brms."""
    is_right, bounds = codes_of(node, coded.rows) == RIGHT, coded.bounds
    if not is_right.any():
        return
    top = bounds.lower[is_right].max()
    if coded.response.is_capped:
        cap = f"{bounds.lower[is_right].min() + 1:g}"
        yield Finding(
            code="capped_count",
            severity="info",
            detail=f'No exact count reaches {cap}, so one censored at {cap} is read as "{cap} or more".',
            advice=f"If it means more than {cap}, as it would in brms, add 1 to the censored rows.",
        )
    elif (
        coded.weights @ (is_right & (bounds.lower == top)) >= _FEWEST_TIED
        and (bounds.upper[bounds.upper < np.inf] < top).all()
        and not coded.response.interval_end
    ):
        code = f"lower(text({source(node)}))"
        yield Finding(
            code="ambiguous_cap",
            severity="warning",
            detail="The counts are censored at several limits, and each is taken to be above its own, as in "
            f'brms. But no exact count reaches {top:g}, so those rows may mean "{top:g} or more".',
            advice="If the limits are caps of that kind, fit `next_model`, which takes each of them in.",
            next_model=_with_code(spec, f'ifelse({code} in ("1", "true", "right"), "at_least", {code})'),
        )


def _tally(coded: Coded) -> Finding:
    counts = np.bincount(coded.bounds.kind, coded.weights, 4)
    is_time = coded.response.is_time
    words = {
        NONE: "had the event at the time given" if is_time else "are known exactly",
        RIGHT: "had not had it by then" if is_time else "are known only to be above a limit",
        LEFT: "had it at some time before then" if is_time else "are known only to be within an upper limit",
        INTERVAL: "had it between two times" if is_time else "are known only to be in a range",
    }
    parts = [f"{counts[kind]:,.0f} {text}" for kind, text in words.items() if counts[kind] or kind == NONE]
    return Finding(
        code="censored_rows",
        severity="info",
        detail=f"Of the values of '{coded.response.label}', {'; '.join(parts)}.",
        advice="The model takes a limit to say nothing more than that. If rows were cut short because their "
        "outcome was about to be good or bad, the results are biased.",
    )


def censoring_findings(coded: Coded, spec: RegressionSpec) -> Iterator[Finding]:
    """Raises InputError where the coding is all but surely a mistake."""
    if text := coded.response.censoring:
        node = parse(text)
        if np.isin(coded.bounds.kind, (NONE, RIGHT)).all() and not _is_spelt_out(node, coded.rows):
            _refuse_floor(node, coded)
            if not _is_plain(node, coded):
                yield from _reversal_findings(node, coded, spec)
        if coded.family.is_discrete:
            yield from _cap_findings(node, coded, spec)
    yield _tally(coded)

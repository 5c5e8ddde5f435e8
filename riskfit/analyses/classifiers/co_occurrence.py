"""Which factors are cited together, beyond what chance and a thorough investigation would give."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy.special import betainc, ndtri

from riskfit.analyses.classifiers.hfacs import cited, missing_flags
from riskfit.arrays import Bools, Floats, Ints
from riskfit.charts import chart as c
from riskfit.charts.labels import called
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Labels
from riskfit.records import ONE_OR_MORE, Record, Request
from riskfit.tables.roles import named_column
from riskfit.wording import counted, listed

MAX_FACTORS = 200
_MOST_DRAWN = 30
_FALSE_DISCOVERIES = 0.05
_ROWS_AT_ONCE = 50_000
_MOST_ROUNDS = 200
_CAVEAT = Finding(
    code="association_only",
    severity="info",
    detail="A thorough investigation finds more of every factor, which alone makes factors occur together. "
    "Each row is taken to be a separate event.",
    advice="Go by `adjusted_link`, which allows for that. No link shows that one factor causes another.",
)

Link = Literal["together", "apart"] | None
Columns = Annotated[list[str], Field(min_length=1, max_length=1000), ONE_OR_MORE]


class CoOccurrenceQuestion(Request):
    factors: (
        Annotated[list[str], Field(min_length=2, max_length=MAX_FACTORS)]
        | Annotated[dict[str, Columns], Field(min_length=2, max_length=MAX_FACTORS)]
    ) = Field(
        description="Columns of flags. Or from each factor's name to its columns, of which any one cites it."
    )
    labels: Labels = Field(default_factory=dict)

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.factors if isinstance(self.factors, dict) else {name: [name] for name in self.factors}


class FactorPair(Record):
    first: str = Field(description="One factor.")
    second: str = Field(description="The other.")
    rows: int = Field(description="How many rows cite both.")
    expected: float = Field(description="How many would, if the two were unrelated.")
    adjusted_expected: float = Field(
        description="How many would, if they were linked only by some rows citing more factors than others."
    )
    correlation: float = Field(description="Of the two flags (phi), from −1 to 1.")
    odds_ratio: float = Field(
        description="How many times higher the odds of one are where the other is cited."
    )
    lower: float = Field(description="The lower limit of the odds ratio's 95% interval.")
    upper: float = Field(description="The upper limit of the odds ratio's 95% interval.")
    link: Link = Field(
        description="Whether `rows` is clearly above or below `expected`, allowing for the number of pairs."
    )
    adjusted_link: Link = Field(
        description="The same as `link` where that holds for `adjusted_expected` too."
    )


class CoOccurrence(Record):
    rows: int = Field(description="How many rows the table has.")
    factors: dict[str, int] = Field(description="How many rows cite each factor.")
    data: list[FactorPair] = Field(description="Every pair, the most highly correlated first.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _joint_counts(flags: Bools) -> Floats:
    joint = np.zeros((flags.shape[1],) * 2)
    for start in range(0, len(flags), _ROWS_AT_ONCE):
        part = flags[start : start + _ROWS_AT_ONCE].astype(np.float32)
        joint += part.T @ part
    return joint


def _expected_counts(odds: Floats, by_total: Floats) -> Floats:
    """Says how often each factor would be cited, if rows picked their totals of factors by these odds."""
    # Row i holds the elementary symmetric polynomials of the odds of every factor but i, and the last of all.
    sums = np.zeros((len(odds) + 1, len(by_total)))
    sums[:, 0] = 1
    for others in (odds * (1 - np.eye(len(odds) + 1, len(odds)))).T:
        sums[:, 1:] += others[:, None] * sums[:, :-1]
    return odds * (sums[:-1, :-1] @ (by_total[1:] / sums[-1, 1:]))


def _adjusted_expected(flags: Bools, first: Ints, second: Ints) -> Floats:
    """Gives the pairs' counts under Rasch's model, given how many factors each row cites.

    That holds however thoroughness varies between rows, as long as it raises the odds of every factor alike.
    """
    totals = flags.sum(axis=1)
    # A row that cites every factor says nothing of their odds.
    is_full = totals == flags.shape[1]
    by_total, counts = np.bincount(totals[~is_full], minlength=2).astype(float), flags[~is_full].sum(axis=0)
    odds = np.ones(len(counts))
    for _ in range(_MOST_ROUNDS):
        expected = _expected_counts(odds, by_total)
        if np.abs(expected - counts).max() < 1e-3:
            break
        rows = by_total[1:].sum()
        odds *= np.sqrt(
            (counts + 1e-6) / (expected + 1e-6) * (rows - expected + 1e-6) / (rows - counts + 1e-6)
        )
        # About their geometric mean, products of many odds stay within range.
        odds = (odds / np.exp(np.log(odds).mean())).clip(1e-6, 1e6)
    # A pair's count follows from its factors' own, but only where their odds differ.
    odds = odds * (1 + 1e-7 * np.argsort(np.argsort(odds)))
    each = _expected_counts(odds, by_total)
    pairs = (odds[first] * each[second] - odds[second] * each[first]) / (odds[first] - odds[second])
    return pairs.clip(0) + is_full.sum()


def _tails(count: Floats, mean: Floats, spread: Floats) -> Floats:
    """Returns two-sided p-values, from the binomial whose variance is `spread` times its mean.

    A normal distribution would make much of two rare factors that met once.
    """
    share = 1 - spread
    # A count beyond the binomial's reach is taken to be at its end.
    trials = np.maximum(mean / share, count)
    above = np.where(count > 0, betainc(np.maximum(count, 1), trials - count + 1, share), 1)
    below = np.where(count < trials, betainc(np.maximum(trials - count, 1e-9), count + 1, 1 - share), 1)
    return np.minimum(2 * np.minimum(above, below), 1)


def _signs(count: Floats, mean: Floats, spread: Floats) -> Floats:
    """Gives 1 or −1 where a count is clearly high or low, by Benjamini and Hochberg's rule, and else 0."""
    tails = _tails(count, mean, spread)
    ordered = np.sort(tails)
    passing = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(tails) + 1) / len(tails)]
    return np.sign(count - mean) * (tails <= passing.max(initial=-1))


def _pairs(flags: Bools, names: list[str]) -> list[FactorPair]:
    first, second = np.triu_indices(len(names), 1)
    joint, rows = _joint_counts(flags), len(flags)
    both, ones, others = joint[first, second], joint.diagonal()[first], joint.diagonal()[second]
    expected, adjusted = ones * others / rows, _adjusted_expected(flags, first, second)
    # The hypergeometric's variance over its mean. It is on the high side for the adjusted count.
    spread = (rows - ones) * (rows - others) / (rows * (rows - 1))
    correlations = (both - expected) / np.sqrt(expected * spread * (rows - 1))
    # Half a row in each cell keeps an empty one from making the ratio infinite.
    cells = 0.5 + np.stack([both, ones - both, others - both, rows - ones - others + both])
    log_odds = np.array([1, -1, -1, 1]) @ np.log(cells)
    margin = ndtri(0.975) * np.sqrt((1 / cells).sum(axis=0))
    signs, links = _signs(both, expected, spread), np.array([None, "together", "apart"])
    columns = {
        "first": np.array(names, object)[first],
        "second": np.array(names, object)[second],
        "rows": both.astype(np.int64),
        "expected": expected,
        "adjusted_expected": adjusted,
        "correlation": correlations.clip(-1, 1),
        "odds_ratio": np.exp(log_odds),
        "lower": np.exp(log_odds - margin),
        "upper": np.exp(log_odds + margin),
        "link": links[signs.astype(int)],
        "adjusted_link": links[(signs * (signs == _signs(both, adjusted, spread))).astype(int)],
    }
    order = np.argsort(-correlations, kind="stable")
    rows_of = zip(*(values[order].tolist() for values in columns.values()), strict=True)
    return [FactorPair(**dict(zip(columns, row, strict=True))) for row in rows_of]


def co_occurrence(table: pl.DataFrame, question: CoOccurrenceQuestion) -> CoOccurrence:
    owners: dict[str, str] = {}
    for factor, names in question.columns.items():
        for name in names:
            if owners.setdefault(name, factor) != factor:
                detail = (
                    f"Column '{name}' is in both '{owners[name]}' and '{factor}', which would make them "
                    "occur together. Keep it in one."
                )
                raise InputError("shared_column", detail, "/factors")
    columns = [named_column(table, name, "/factors") for name in owners]
    flags = {factor: np.zeros(table.height, bool) for factor in question.columns}
    for column in columns:
        flags[owners[column.name]] |= cited(column, "/factors")
    counts = {factor: int(present.sum()) for factor, present in flags.items()}
    varying = [factor for factor, count in counts.items() if 0 < count < table.height]
    if len(varying) < 2:
        detail = "At least two different factors must be cited in some rows and not in others."
        raise InputError("too_few_factors", detail, "/factors")
    findings = [_CAVEAT, *missing_flags(columns)]
    if constant := [factor for factor in counts if factor not in varying]:
        detail = f"No pair is given for {listed(constant)}: each is cited in every row or in none."
        advice = "Nothing can be said of what goes with such a factor."
        findings.append(Finding(code="constant_factors", severity="info", detail=detail, advice=advice))
    pairs = _pairs(np.column_stack([flags[factor] for factor in varying]), varying)
    return CoOccurrence(rows=table.height, factors=counts, data=pairs, findings=findings)


def co_occurrence_chart(found: CoOccurrence) -> c.Chart:
    paired = {name for pair in found.data for name in (pair.first, pair.second)}
    shown = sorted((name for name in found.factors if name in paired), key=lambda name: -found.factors[name])
    # On a phone, the columns go by these numbers alone.
    numbered = [f"{at}. {c.short(called(name), 34)}" for at, name in enumerate(shown, 1)]
    names = dict(zip(shown[:_MOST_DRAWN], numbered, strict=False))
    data: list[c.Part] = [
        {"across": names[one], "name": names[other], "mark": "●" if pair.adjusted_link else ""}
        | pair.model_dump(include={"rows", "expected", "correlation"})
        for pair in found.data
        if pair.first in names and pair.second in names
        for one, other in [sorted((pair.first, pair.second), key=shown.index)]
    ]
    order, reach = list(names.values()), max(0.1, *(abs(each["correlation"]) for each in data))
    place = {
        "x": c.named("across", labelAngle=-45) | {"scale": {"domain": order[:-1]}},
        "y": c.named("name") | {"scale": {"domain": order}},
    }
    shade = c.same("correlation") | {"title": "Correlation"}
    shade["scale"] = {
        "domain": [-reach, 0, reach],
        "range": [c.BLUE, "#f7f7f7", c.VERMILLION],
        "interpolate": "rgb",
    }
    tips = c.tips(name="Factor", rows="Rows with both", expected="Expected", correlation="Correlation")
    side = (len(order) - 1) * min(max(420 // len(order), 18), 60)
    body = c.view(
        c.layer("rect", {"stroke": "white"}, **place, fill=shade, tooltip=tips),
        c.layer("text", {"fontSize": 10}, **place, text={"field": "mark"}),
        width=side,
        height=side,
    )
    notes = [
        f"Over {counted(found.rows, 'row')}, with the commonest factor first. A dot marks a pair whose link "
        "is clear even allowing for some rows citing more factors than others."
    ]
    if len(names) < len(shown):
        notes.append(f"These are the {len(names)} commonest of {len(shown):,} factors.")
    return c.chart("Factors that occur together", notes, c.rows(data) | body)

"""Finds columns that were worked out from other columns before the fit, such as `age2` from `age`.

A formula cannot show this. Changing `age` with `age2` held fixed would describe rows that cannot exist.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.polynomial import Polynomial

from riskfit.analyses.regression.effects.predictors import predictors, variables_reading
from riskfit.analyses.regression.effects.unobserved import is_collinear
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.arrays import Floats, evenly_spaced
from riskfit.expressions.tree import quoted_name
from riskfit.model.levels import Levels, levels_of, positions

# Each is a transform and the degree of a polynomial in it. The simplest that fits is taken.
_CURVES: tuple[tuple[Callable[[Floats], Floats], int], ...] = (
    (np.asarray, 1),
    (np.log, 1),
    (np.log1p, 1),
    (np.sqrt, 1),
    (np.reciprocal, 1),
    (np.asarray, 2),
    (np.asarray, 3),
)
# A curve through fewer distinct values than its coefficients and this many more may fit by chance.
_SPARE_VALUES = 4
_SCREENED_ROWS, _MOST_COLUMNS = 500, 100
_BYTES = 10_000


@dataclass(frozen=True)
class Derivation:
    column: str
    sources: tuple[str, ...]
    values: Callable[..., pl.Series]  # takes a Series for each source


def derivations(fitted: FittedModel) -> list[Derivation]:
    """Returns those that hold in every fitted row. The ones with a single source come first."""

    def build() -> tuple[list[Derivation], int]:
        whole = fitted.with_all_rows()
        columns = {each.name: whole.values_of(each.name) for each in whole.design.inputs}
        numbers = _numbers(whole, columns)
        found = [*_lookups(whole, columns), *_curves(numbers), *_products(numbers)]
        return found, _BYTES * (1 + len(found))

    return fitted.stored.remember("derivations", build)


def following(found: Sequence[Derivation], variable: str) -> list[Derivation]:
    """Returns the derivations to apply, in order, once the variable has been changed."""
    direct = [each for each in found if each.sources == (variable,)]
    moved = {each.column: each for each in direct}
    for each in found:
        if len(each.sources) > 1 and each.column != variable and {variable, *moved} & set(each.sources):
            moved.setdefault(each.column, each)
    return list(moved.values())


def sources_of(found: Sequence[Derivation], variable: str) -> tuple[str, ...]:
    """Returns the columns that fix the variable and cannot follow it, so that it cannot change alone."""
    moved = {each.column for each in following(found, variable)}
    fixing = (each.sources for each in found if each.column == variable and moved.isdisjoint(each.sources))
    return next(fixing, ())


def _are_bands(values: pl.Series, x: pl.Series) -> bool:
    """Whether each of the values has a stretch of `x` to itself."""
    order = x.arg_sort()
    runs, ties = (each.gather(order).rle_id().to_numpy() for each in (values, x))
    return bool(runs[-1] + 1 == values.n_unique() and not np.diff(runs)[np.diff(ties) == 0].any())


def steps_of(fitted: FittedModel, variable: str) -> list[str]:
    """Names the predictors that cut the variable into bands, as `elderly` does `age`, or `law` does `year`.

    Such a column may be the same thing or another cause, and the data cannot tell which.
    """

    def build() -> tuple[list[str], int]:
        whole = fitted.with_all_rows()
        x, found = whole.values_of(variable), []
        for each in predictors(whole.design):
            values = whole.values_of(each.name)
            if (
                each.name != variable
                and _are_bands(values.head(_SCREENED_ROWS), x.head(_SCREENED_ROWS))
                and 1 < values.n_unique() <= x.n_unique() - _SPARE_VALUES
                and _are_bands(values, x)
            ):
                found.append(each.name)
        return found, _BYTES

    return fitted.stored.remember(f"steps of {variable}", build)


def _numbers(fitted: FittedModel, columns: Mapping[str, pl.Series]) -> dict[str, Floats]:
    """Returns the numeric columns that vary, and that name no level or group."""
    names = [
        each.name
        for each in fitted.design.inputs
        if each.type in ("integer", "number") and not each.levels and each.minimum != each.maximum
        if not columns[each.name].has_nulls()
    ]
    return {name: columns[name].to_numpy().astype(float) for name in names[:_MOST_COLUMNS]}


def _screened(numbers: Mapping[str, Floats]) -> Floats:
    """Returns a few evenly spaced rows, as rows × columns. Only what holds in them is tried on the rest."""
    count = len(next(iter(numbers.values())))
    rows = np.unique(evenly_spaced(count, _SCREENED_ROWS))
    return np.column_stack([values[rows] for values in numbers.values()])


def _tolerance(values: Floats) -> float:
    """Allows for the column's own rounding, where that is slight beside its spread."""
    step = next((10.0**-places for places in range(9) if (values.round(places) == values).all()), 0)
    return float(max(step if step < values.std() / 20 else 0, values.std() * 1e-6))


def _on_curve(transform: Callable[[Floats], Floats], curve: Polynomial, source: pl.Series) -> pl.Series:
    with np.errstate(all="ignore"):
        return pl.Series(curve(transform(source.cast(pl.Float64).to_numpy())))


@np.errstate(all="ignore")
def _curves(numbers: Mapping[str, Floats]) -> list[Derivation]:
    if len(numbers) < 2:
        return []
    names, sample = list(numbers), _screened(numbers)
    tolerances, found = np.array([_tolerance(values) for values in sample.T]), {}
    for source, x in zip(names, sample.T, strict=True):
        for transform, degree in _CURVES:
            t = transform(x)
            if not np.isfinite(t).all() or len(np.unique(t)) <= degree + _SPARE_VALUES:
                continue
            basis, _ = np.linalg.qr(np.vander((t - t.mean()) / t.std(), degree + 1))
            fits = np.abs(sample - basis @ (basis.T @ sample)).max(axis=0) < tolerances
            for at in np.flatnonzero(fits & (np.ptp(sample, axis=0) > 0)):
                if (column := names[at]) == source or (column, source) in found:
                    continue
                everywhere = transform(numbers[source])
                if not np.isfinite(everywhere).all():
                    break
                curve = Polynomial.fit(everywhere, numbers[column], degree)
                if np.abs(curve(everywhere) - numbers[column]).max() < tolerances[at]:
                    found[column, source] = Derivation(
                        column, (source,), partial(_on_curve, transform, curve)
                    )
    return list(found.values())


def _product(first: pl.Series, second: pl.Series) -> pl.Series:
    return first.cast(pl.Float64) * second.cast(pl.Float64)


def _products(numbers: Mapping[str, Floats]) -> Iterator[Derivation]:
    """Finds interactions that were multiplied out by hand."""
    if len(numbers) < 3:
        return
    names, sample = list(numbers), _screened(numbers)
    # Equal columns have equal weighted sums, and with irregular weights hardly any others do.
    weighted = sample.T * np.sqrt(np.arange(2, len(sample) + 2))
    matches = np.isclose((weighted @ sample)[:, :, None], weighted.sum(axis=1), rtol=1e-6, atol=0)
    for first, second, at in np.argwhere(matches & sample.any(axis=0)):
        if first >= second or at in (first, second):
            continue
        a, b, product = (numbers[names[each]] for each in (first, second, at))
        is_new = (product != a).any() and (product != b).any()
        if is_new and np.allclose(a * b, product, rtol=1e-6, atol=0):
            yield Derivation(names[at], (names[first], names[second]), _product)


def _looked_up(levels: Levels, by_level: pl.Series, source: pl.Series) -> pl.Series:
    return by_level.gather(positions(levels, source)[0])


def _lookups(fitted: FittedModel, columns: Mapping[str, pl.Series]) -> Iterator[Derivation]:
    """Finds predictors that have one value in each level of a factor, as a region has for each site."""
    if not is_collinear(fitted.stored):
        return
    names = [each.name for each in predictors(fitted.design)][:_MOST_COLUMNS]
    counts = {name: columns[name].n_unique() for name in names}
    for source in names:
        readers = variables_reading(fitted.design, source)
        if not any(each.levels and each.expression == quoted_name(source) for each in readers):
            continue
        levels = levels_of(columns[source])
        level, _ = positions(levels, columns[source])
        firsts = np.unique(level, return_index=True)[1]
        # Two yes-or-no columns that agree may well be different things, which the data cannot separate.
        for column in (name for name in names if name != source and 1 < counts[name] <= counts[source] > 2):
            by_level = columns[column].gather(firsts)
            if by_level.gather(level).equals(columns[column]):
                yield Derivation(column, (source,), partial(_looked_up, levels, by_level))

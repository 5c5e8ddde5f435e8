"""Population-level terms and their interactions, coded as by R's model.matrix() with treatment contrasts."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from riskfit.errors import InputError
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import MAX_COEFFICIENTS, Recipe, Term, Variable, check_size
from riskfit.model.formula.terms import Term as WrittenTerm
from riskfit.model.formula.terms import term_label
from riskfit.model.layout import Prior
from riskfit.model.moments import Moments
from riskfit.model.priors import Register
from riskfit.model.rows import LARGEST
from riskfit.model.terms.kinds import kind_of
from riskfit.model.terms.term import Scope


def code_terms(
    written: Sequence[WrittenTerm], intercept: bool, variables: Mapping[str, Variable]
) -> tuple[Term, ...]:
    """A factor drops its reference level where an earlier term already spans the rest of this one."""
    terms, earlier, total = [], [frozenset[str]()], 0
    for term in written:
        keys = tuple(part.key for part in term)
        full = []
        for key in keys:
            is_factor, rest = variables[key].levels is not None, frozenset(keys) - {key}
            full.append(is_factor and not (intercept and any(rest <= other for other in earlier)))
            # With no intercept, the first factor takes its place.
            intercept = intercept or is_factor
        earlier.append(frozenset(keys))
        names = [_column_names(variables[key], whole) for key, whole in zip(keys, full, strict=True)]
        total += math.prod(map(len, names))
        advice = f"It is passed at '{term_label(term)}'. A group term suits a factor with many levels."
        check_size(total, MAX_COEFFICIENTS, "or more coefficients", advice)
        terms.append(
            Term(
                label=term_label(term),
                variables=keys,
                full=tuple(full),
                columns=tuple(dict.fromkeys(name for key in keys for name in variables[key].columns)),
                # The first variable changes fastest.
                coefficients=tuple(":".join(parts[::-1]) for parts in product(*names[::-1])),
            )
        )
    return tuple(terms)


def stored_width(terms: Sequence[Term], variables: Mapping[str, Variable]) -> int:
    """Counts the most values that one row can have."""
    return sum(math.prod(_degree(variables[key]) for key in term.variables) for term in terms)


def columns(terms: Sequence[Term], scope: Scope) -> csr_array:
    """rows × coefficients. A row is in one cell of a term's factors, so only that cell's columns are made."""
    variables, values, rows = scope.variables, scope.values, scope.rows
    for key in (key for term in terms for key in term.variables):
        if key not in values:
            values[key] = kind_of(variables[key]).values(variables[key], scope)
    count, width = len(rows), stored_width(terms, variables)
    indices, entries = np.empty((width, count), dtype=np.int32), np.empty((width, count))
    slot = first = 0
    for term in terms:
        # Each is a column number and a value for every row.
        slots, stride = [(np.asarray(first), np.ones(()))], 1
        for key, full in zip(term.variables, term.full, strict=True):
            if levels := variables[key].levels:
                level = values[key] - (not full)
                slots = [(at + stride * np.maximum(level, 0), entry * (level >= 0)) for at, entry in slots]
                stride *= len(levels.labels) - (not full)
            else:
                slots = [
                    (at + stride * j, entry * x) for j, x in enumerate(values[key].T) for at, entry in slots
                ]
                stride *= values[key].shape[1]
        for at, entry in slots:
            if (huge := ~(np.abs(entry) <= LARGEST)).any():
                detail = (
                    f"'{term.label}' is too large to model in row {rows.number(huge.argmax())}. Rescale it."
                )
                raise InputError("not_finite", detail)
            indices[slot], entries[slot] = at, entry
            slot += 1
        first += stride
    starts = np.arange(count + 1, dtype=np.int32 if count * width < 2**31 else np.int64) * width
    matrix = csr_array((entries.T.ravel(), indices.T.ravel(), starts), shape=(count, first))
    matrix.eliminate_zeros()
    return matrix


def coefficient_priors(recipe: Recipe, register: Register, scale: Scale, spread: Moments) -> list[Prior]:
    steps = defaults.column_steps(recipe.terms, register.variables, register.steps, spread)
    return defaults.coefficient_priors(
        scale, steps, spread, intercept_columns(recipe.terms, recipe.intercept)
    )


def intercept_columns(terms: Sequence[Term], intercept: bool) -> slice | None:
    """Finds the columns that sum to one in every row, and so stand in for a missing intercept."""
    if intercept:
        return None
    first = 0
    for term in terms:
        if all(term.full):
            return slice(first, first + len(term.coefficients))
        first += len(term.coefficients)
    return slice(0, 0)


def _degree(variable: Variable) -> int:
    """How many values a row has. A factor's row has one, whatever the number of levels."""
    return 1 if variable.levels else len(kind_of(variable).suffixes(variable))


def _column_names(variable: Variable, full: bool) -> list[str]:
    drops_reference = variable.levels is not None and not full
    return [variable.label + suffix for suffix in kind_of(variable).suffixes(variable)[drops_reference:]]

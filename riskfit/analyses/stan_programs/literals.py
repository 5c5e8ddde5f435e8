"""Values for a program's data, held against what it declares: their form, sizes, bounds and constraints."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskfit.analyses.stan_programs.declarations import ProgramVariable
from riskfit.analyses.stan_programs.types import StanType, Values, value_of
from riskfit.arrays import Floats
from riskfit.codes import ProblemCode
from riskfit.errors import InputError
from riskfit.expressions.values import label
from riskfit.wording import quoted

# JSON has no such numbers, so CmdStan takes them as strings.
NOT_FINITE = ("nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
_LARGEST_INT = 2**31 - 1
_TOLERANCE = 1e-8  # Stan's


def _is_near(values: Floats, wanted: float | Floats) -> bool:
    return bool((np.abs(values - wanted) <= _TOLERANCE).all())


def _is_covariance(x: Floats) -> bool:
    return _is_near(x, x.swapaxes(-1, -2)) and bool((np.linalg.eigvalsh(x) > 0).all())


_CONSTRAINTS: dict[str, tuple[Callable[[Floats], object], str]] = {
    "simplex": (lambda x: (x >= 0).all() and _is_near(x.sum(-1), 1), "be at least 0 and sum to 1"),
    "unit_vector": (lambda x: _is_near((x * x).sum(-1), 1), "have a length of 1"),
    "sum_to_zero_vector": (lambda x: _is_near(x.sum(-1), 0), "sum to 0"),
    "ordered": (lambda x: (np.diff(x) > 0).all(), "rise strictly"),
    "positive_ordered": (
        lambda x: (x >= 0).all() and (np.diff(x) > 0).all(),
        "be positive and rise strictly",
    ),
    "cov_matrix": (_is_covariance, "be symmetric and positive definite"),
    "corr_matrix": (
        lambda x: _is_covariance(x) and _is_near(np.diagonal(x, axis1=-2, axis2=-1), 1),
        "be symmetric and positive definite, with ones on its diagonal",
    ),
}


def fault(code: ProblemCode, variable: ProgramVariable, complaint: str) -> InputError:
    detail = f"'{variable.name}' is declared as {variable.type[:200]}, but {complaint}"
    return InputError(code, detail, f"/data/{variable.name}")


def _at(variable: ProgramVariable, is_faulty: NDArray[np.bool_], values: NDArray[Any]) -> str:
    """Names the first value at fault, as in "y[3] is -1"."""
    position = np.unravel_index(np.argmax(is_faulty), values.shape)
    index = f"{variable.name}[{','.join(str(each + 1) for each in position)}]" if position else "it"
    return f"{index} is {label(values[position].item())}"


def typed(variable: ProgramVariable, declared: StanType, values: NDArray[Any]) -> NDArray[Any]:
    if declared.base != "int":
        return values.astype(float, copy=False)
    if (is_faulty := ~(np.abs(values) <= _LARGEST_INT) | (values != np.round(values))).any():
        complaint = f"{_at(variable, is_faulty, values)}. An int is a whole number within ±{_LARGEST_INT:,}."
        raise fault("wrong_type", variable, complaint)
    return values.astype(np.int64)


def _numbers(variable: ProgramVariable, declared: StanType, given: Any) -> NDArray[Any]:
    cells = np.array(given, dtype=object)
    for cell in cells.ravel():
        if isinstance(cell, list):
            raise fault("wrong_size", variable, "its rows differ in length.")
        if not isinstance(cell, int | float) and str(cell).lower() not in NOT_FINITE:
            found = "null" if cell is None else quoted(cell)
            raise fault("wrong_type", variable, f"it holds {found}. Give numbers, with none missing.")
    dimensions = len(declared.sizes) + declared.is_complex
    if not cells.size and cells.ndim < dimensions:
        cells = cells.reshape(cells.shape + (0,) * (dimensions - cells.ndim))
    if cells.ndim != dimensions:
        forms = ["a number", "a list of numbers", *(f"lists {depth} deep" for depth in range(2, 70))]
        complex_hint = " A complex number is [real, imaginary]." * declared.is_complex
        raise fault(
            "wrong_size", variable, f"it is {forms[cells.ndim]}, not {forms[dimensions]}.{complex_hint}"
        )
    try:
        return typed(variable, declared, cells.astype(float))
    except OverflowError:
        raise fault("wrong_type", variable, "it holds a number that is too large.") from None


def from_json(variable: ProgramVariable, declared: StanType, given: Any) -> Any:
    """Returns an array, or for a tuple a dict from "1", "2" and so on, within a list for each dimension."""
    if not declared.parts:
        return _numbers(variable, declared, given)
    if declared.sizes:
        if not isinstance(given, list):
            raise fault("wrong_size", variable, "it is not a list.")
        return [from_json(variable, replace(declared, sizes=declared.sizes[1:]), each) for each in given]
    slots = [str(number + 1) for number in range(len(declared.parts))]
    if isinstance(given, list) and len(given) == len(slots):
        given = dict(zip(slots, given, strict=True))
    if not isinstance(given, dict) or given.keys() != set(slots):
        raise fault("wrong_type", variable, f"it is not a list of the tuple's {len(slots)} parts.")
    return {
        slot: from_json(variable, part, given[slot]) for slot, part in zip(slots, declared.parts, strict=True)
    }


def as_json(value: Any) -> Any:
    """For `json.dumps`, which writes NaN and Infinity as CmdStan reads them."""
    return value.tolist()


def _check_shape(
    variable: ProgramVariable, declared: StanType, found: tuple[int, ...], values: Values
) -> None:
    for axis, (text, wanted) in enumerate(zip(declared.sizes, declared.shape(values), strict=True)):
        # An empty list says nothing of the sizes within it.
        if axis < len(found) and wanted not in (None, found[axis]) and all(found[:axis]):
            size = text if text == str(wanted) else f"{text} = {wanted}"
            where = f" in dimension {axis + 1}" if len(declared.sizes) > 1 else ""
            raise fault("wrong_size", variable, f"its size{where} is {found[axis]}, where {size} is needed.")


def check(variable: ProgramVariable, declared: StanType, value: Any, values: Values) -> None:
    """`values` holds the other data, on which sizes and bounds may depend."""
    if declared.parts:
        if declared.sizes:
            _check_shape(variable, declared, (len(value),), values)
            for each in value:
                check(variable, replace(declared, sizes=declared.sizes[1:]), each, values)
        else:
            for part, each in zip(declared.parts, value.values(), strict=True):
                check(variable, part, each, values)
        return
    _check_shape(variable, declared, value.shape, values)
    if not value.size:
        return
    if declared.is_complex and value.shape[-1] != 2:
        raise fault("wrong_size", variable, "a complex number must be [real, imaginary].")
    for text, holds, side in (
        (declared.lower, np.greater_equal, "below"),
        (declared.upper, np.less_equal, "above"),
    ):
        bound = value_of(text, values)
        if bound is not None and np.shape(bound) in ((), value.shape) and not holds(value, bound).all():
            is_faulty = ~holds(value, bound)
            limit = label(np.broadcast_to(bound, value.shape).flat[np.argmax(is_faulty)].item())
            raise fault(
                "out_of_bounds", variable, f"{_at(variable, is_faulty, value)}, which is {side} {limit}."
            )
    if declared.base in _CONSTRAINTS and np.isfinite(value).all():
        holds_for, rule = _CONSTRAINTS[declared.base]
        if not holds_for(value):
            raise fault("out_of_bounds", variable, f"it does not fit that type, which must {rule}.")

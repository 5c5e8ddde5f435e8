"""The caller's rows or data frame, as JSON holds them."""

import datetime
import decimal
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol


class Frame(Protocol):
    """A pandas or polars DataFrame."""

    @property
    def columns(self) -> Any: ...


Rows = Iterable[Mapping[str, Any]] | Frame
_PLAIN_TYPES = {str, int, bool, type(None)}


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN_TYPES or (type(value) is float and math.isfinite(value)):
        return value
    if hasattr(value, "dtype"):  # a numpy scalar
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).item()
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if type(value).__name__ in ("Period", "Interval"):  # pandas' months, and the bins of `cut`
        return str(value)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def stan_json(value: Any) -> Any:
    """A Stan program's data, with arrays and series as lists, and NaN and infinity as CmdStan spells them."""
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): stan_json(each) for name, each in value.items()}
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, list | tuple | range):
        return [stan_json(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _with_index(frame: Any) -> Any:
    # A named index is data, as after `groupby`; one without a name only numbers the rows.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def categorical_columns(source: Any) -> list[str]:
    """Names a frame's categorical columns, whose codes such as 1 and 2 must not be fitted as amounts."""
    if not hasattr(source, "dtypes"):
        return []
    frame = _with_index(source) if hasattr(source, "reset_index") else source
    types = zip(frame.columns, frame.dtypes, strict=True)
    return [str(name) for name, dtype in types if str(dtype).lower().startswith(("categor", "enum"))]


def _pandas_rows(frame: Any) -> Any:
    frame = _with_index(frame)
    if repeated := [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]:
        raise ValueError(f"The frame has more than one column named '{repeated[0]}'. Rename them.")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def json_rows(source: Any) -> list[dict[str, Any]]:
    """NaN becomes null, dates become ISO 8601 text, and numbers keep every digit."""
    if isinstance(source, Mapping):
        raise TypeError("Give a list of rows, such as [{'x': 1}, {'x': 2}], or a data frame.")
    if hasattr(source, "iter_rows"):
        source = source.iter_rows(named=True)
    elif hasattr(source, "reset_index"):
        source = _pandas_rows(source)
    rows = [{str(name): _plain(value) for name, value in row.items()} for row in source]
    for number, row in enumerate(rows, 1):
        for name, value in row.items():
            if type(value) in _PLAIN_TYPES:
                continue
            if isinstance(value, float) and math.isinf(value):
                raise ValueError(f"Column '{name}' is infinite in row {number}. Give a number or None.")
            if isinstance(value, datetime.timedelta):
                raise ValueError(f"Column '{name}' holds durations. Give numbers, such as of days.")
    return rows

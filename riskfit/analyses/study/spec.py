"""What a caller asks of a study, and the family that its outcome suggests."""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.errors import InputError, pointing
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in, quoted_name, source
from riskfit.jobs import JobSpec
from riskfit.model.censoring.bounds import RIGHT
from riskfit.model.censoring.reading import codes_of, is_cap, is_marked, marked_numbers
from riskfit.model.families import FAMILIES, FamilyName
from riskfit.model.rows import Rows
from riskfit.model.spec import Label, MissingShift
from riskfit.model.survey import Survey
from riskfit.tables.roles import any_column
from riskfit.wording import listed

# More limits than this are ends of follow-up. With fewer, small whole numbers and many zeros are no times.
_MOST_CAPS, _LARGEST_CAP, _MOST_ZEROS = 3, 20, 0.05


class StudySpec(JobSpec):
    kind: Literal["study"] = Field("study", description="Tries several regressions, and recommends one.")
    outcome: str = Field(description="The column to explain.", examples=["crashes"])
    trials: str | None = Field(None, description="The column that the outcome's events are out of.")
    censored: str | None = Field(
        None,
        max_length=1000,
        description="What a regression takes in cens(), such as `status != 1`. "
        "It is true where the event had not happened.",
    )
    se: str | None = Field(
        None, description="The column of standard errors, where the outcome holds published estimates."
    )
    exposure: str | None = Field(None, description="A column such as traffic; rates are per unit of it.")
    time: str | None = Field(None, description="A column of years, other numbers, dates, months or quarters.")
    group: str | None = Field(None, description="A column such as site or hospital.")
    predictors: list[str] = Field([], max_length=100, description="Columns that every model adjusts for.")
    categorical: list[str] = Field(
        [], max_length=100, description="Predictors whose numbers are codes and not amounts."
    )
    neighbours: str | None = Field(None, max_length=200, description="As for a regression, to map areas.")
    grid: list[str] | None = Field(None, min_length=2, max_length=2, description="As for a regression.")
    family: FamilyName | None = Field(
        None, description="To start from. By default the plainest for the outcome."
    )
    event: Label | None = Field(None, description="The label of a two-valued outcome that counts as 1.")
    levels: list[Label] | None = Field(
        None, max_length=1000, description="An ordered outcome's levels, from lowest to highest."
    )
    real_values: list[str] = Field([], max_length=1000, description="As for a regression.")
    missing: Literal["error", "impute", "level", "drop"] = Field("error", description="As for a regression.")
    missing_shift: MissingShift = Field(default_factory=dict)
    survey: Survey | None = Field(None, description="As for a regression.")
    answer_first: Literal["time", "group", "predictors"] = Field(
        "time",
        exclude_if=lambda role: role == "time",
        description="Which of these the report and `/answer` speak of first, after the overall figure.",
    )


def check_roles(table: pl.DataFrame, spec: StudySpec) -> None:
    roles = {
        f"/{role}": getattr(spec, role) for role in ("outcome", "trials", "se", "exposure", "time", "group")
    }
    roles |= {f"/predictors/{position}": name for position, name in enumerate(spec.predictors)}
    seen: dict[str, str] = {}
    for pointer, name in roles.items():
        if name is None:
            continue
        any_column(table, name, pointer)
        earlier, role = seen.get(name), pointer.split("/")[1]
        # The size of a row may well bear on its rate too.
        if earlier and not (earlier in ("trials", "exposure") and role == "predictors"):
            detail = f"'{name[:80]}' is given in both `{earlier}` and `{role}`. Give each column once."
            raise InputError("column_used_twice", detail, pointer)
        seen[name] = role
    if strays := [name for name in spec.categorical if name not in spec.predictors]:
        detail = f"'{strays[0][:80]}' is in `categorical` but not in `predictors`. Add it there."
        raise InputError("bad_option", detail, "/categorical")
    if spec.trials is not None and spec.exposure is not None:
        detail = "Give `trials` where each could be an event or not, or `exposure` for a rate, but not both."
        raise InputError("bad_option", detail, "/exposure")
    if spec.family in FAMILIES and spec.exposure is not None:
        family = FAMILIES[spec.family]
        if family.support not in ("count", "positive"):
            detail = f"A {family.name} outcome is not proportional to an exposure. Make it a predictor."
            raise InputError("bad_option", detail, "/exposure")


def censoring_code(table: pl.DataFrame, censored: str) -> str:
    with pointing("censored"):
        return quoted_name(censored) if censored in table else source(parse(censored))


def _is_time(table: pl.DataFrame, spec: StudySpec) -> bool:
    """Tells censored times from amounts that may be negative, and from counts with a cap."""
    assert spec.censored is not None
    code = parse(censoring_code(table, spec.censored))
    table = table.drop_nulls([spec.outcome, *(name for name in names_in(code) if name in table)])
    y = table.get_column(spec.outcome).cast(pl.Float64).to_numpy()
    if not len(y) or y.min() < 0:
        return False
    with pointing("censored"):
        codes = codes_of(code, Rows(table, np.arange(table.height)))
    is_whole = not (y % 1).any()
    if is_whole and spec.exposure is not None:
        return False
    if len(np.unique(y[codes == RIGHT])) > _MOST_CAPS:
        return True
    is_count = is_whole and y.max() <= _LARGEST_CAP and (y.min() == 0 or is_cap(y, codes, y))
    return not is_count and (y == 0).mean() < _MOST_ZEROS


def plainest_family(table: pl.DataFrame, spec: StudySpec) -> str:
    if spec.trials is not None:
        return "binomial"
    if spec.event is not None:
        return "bernoulli"
    if spec.levels is not None:
        return "cumulative"
    if spec.se is not None:
        return "gaussian"
    values = table.get_column(spec.outcome).alias("").drop_nulls().unique().sort()
    if is_marked(values):
        limits = marked_numbers(values)
        is_count = ((limits >= 0) & (limits % 1 == 0)).all()
        return "poisson" if is_count else "lognormal" if (limits > 0).all() else "gaussian"
    if spec.censored is not None and values.dtype.is_numeric() and _is_time(table, spec):
        return "weibull"
    if values.dtype == pl.Date:
        detail = f"'{spec.outcome[:80]}' holds dates. Name a count, a yes or no, a level or a measurement."
        raise InputError("wrong_type", detail, "/outcome")
    if values.dtype == pl.String:
        # Each of these then asks for the event, or for the order, in its own words.
        return "bernoulli" if len(values) <= 2 else "cumulative"
    numbers = values.cast(pl.Float64)
    if spec.exposure is not None:
        return "gamma" if (numbers > 0).all() and (numbers % 1 != 0).any() else "poisson"
    if numbers.is_in([0.0, 1.0]).all():
        return "bernoulli"
    if not ((numbers >= 0) & (numbers % 1 == 0)).all():
        return "gaussian"
    if len(values) == 2:
        detail = (
            f"'{spec.outcome[:80]}' holds only {listed(map(str, values), quote=False)}. If these are codes, "
            'set `event` to the one that counts as the event. If they are counts, set `family` to "poisson".'
        )
        raise InputError("event_required", detail, "/event")
    return "poisson"

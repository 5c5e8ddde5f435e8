"""The spec of a before-and-after job, and its panel of sites over time, checked for comparability."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Bools, Ints
from riskfit.errors import InputError
from riskfit.expressions.values import TRUTHS, as_text
from riskfit.jobs import JobSpec
from riskfit.tables.roles import any_column, refuse_rows, times
from riskfit.wording import listed

_STAGES = {"before": 0, "pre": 0, "after": 1, "post": 1}


class BeforeAfterSpec(JobSpec):
    kind: Literal["before_after"] = Field(
        "before_after", description="Estimates what a measure did at the sites that got it."
    )
    formula: str = Field(
        description="The count and its predictors, without the treatment. Site and period effects are added.",
        examples=["crashes ~ speed_limit + offset(log(traffic))"],
    )
    site: str = Field(description="The column that names the site.")
    time: str = Field(description="The column of periods: numbers, dates, months, or `before` and `after`.")
    treated: str = Field(
        description="The column that is 1 or true in the periods when a site had the measure."
    )
    family: Literal["negbinomial", "poisson", "beta_binomial", "binomial"] | None = Field(
        default=None, description="By default negbinomial, or beta_binomial where the formula has trials()."
    )
    drift: bool = Field(
        default=True, description="Whether each site's risk may drift from the general trend."
    )
    priors: dict[str, str] = Field(default_factory=dict, max_length=5000, description="As for a regression.")
    missing: Literal["error", "level", "drop"] = Field(
        default="error", description="As for a regression, for the formula's columns."
    )


@dataclass(frozen=True)
class Panel:
    """The table's sites, periods and treatment. Each array has a value for each row."""

    spec: BeforeAfterSpec
    table: pl.DataFrame
    site: Ints
    period: Ints  # in order of time
    treated: Bools

    @property
    def is_reference(self) -> Bools:
        """Tells for each row whether its site is never treated."""
        return ~np.isin(self.site, self.site[self.treated])

    def named(self, name: str, rows: Ints) -> str:
        """Lists a column's values in these rows, for a message."""
        return listed(as_text(self.table.get_column(name).gather(rows)).unique(maintain_order=True))


def read_panel(table: pl.DataFrame, spec: BeforeAfterSpec) -> Panel:
    if len({spec.site, spec.time, spec.treated}) < 3:
        raise InputError("bad_option", "site, time and treated must be three different columns.", "/treated")
    site, time, treated = (
        _complete(table, getattr(spec, key), f"/{key}") for key in ("site", "time", "treated")
    )
    panel = Panel(spec, table, _ranks(site), _ranks(_ordered(time)), _flags(treated))

    order = np.lexsort((panel.period, panel.site))
    earlier, later = order[:-1], order[1:]
    same_site = panel.site[earlier] == panel.site[later]
    if (twice := same_site & (panel.period[earlier] == panel.period[later])).any():
        first, second = earlier[twice][:1], later[twice][:1]
        raise InputError(
            "duplicate_periods",
            f"Rows {first[0] + 1} and {second[0] + 1} are duplicates: both are site "
            f"{panel.named(spec.site, first)} in period {panel.named(spec.time, first)}. Give one row for "
            "each site and period: remove copies, or sum the counts.",
            "/time",
        )
    if (ended := later[same_site & panel.treated[earlier] & ~panel.treated[later]]).size:
        raise InputError(
            "treatment_ends",
            f"The treatment switches off at site {panel.named(spec.site, ended)}, as in row {ended[0] + 1}. "
            "Its effect may linger, so such periods cannot count as untreated. Mark them as treated if the "
            "measure stayed, and otherwise leave them out.",
            "/treated",
        )
    return panel


def check_comparable(panel: Panel, untreated: Ints, treated: Ints) -> None:
    """Refuses data that cannot show the effect. Give it the rows that are complete and have exposure."""
    spec, reference = panel.spec, untreated[panel.is_reference[untreated]]
    if not treated.size:
        detail = (
            f"No usable row is treated. Set '{spec.treated}' to 1 in the periods when a site had the measure."
        )
        raise InputError("no_treated_sites", detail, "/treated")
    if not reference.size:
        raise InputError(
            "no_reference_sites",
            "There are no untreated reference sites, so the effect cannot be told from the general trend or "
            "from regression to the mean. Add similar sites that were never treated, over the same periods.",
            "/treated",
        )
    if (lacking := treated[~np.isin(panel.site[treated], panel.site[untreated])]).size:
        raise InputError(
            "no_before_period",
            f"Site {panel.named(spec.site, lacking)} has no usable period before its treatment, so there "
            f"is no telling how bad it was. '{spec.treated}' must be 0 until the measure is in place. Add "
            "the earlier periods, or leave such sites out.",
            "/treated",
        )
    used = np.concatenate([treated, untreated])
    if (alone := used[~np.isin(panel.period[used], panel.period[reference])]).size:
        raise InputError(
            "no_reference_period",
            f"No untreated reference site has a count for period {panel.named(spec.time, alone)}, so the "
            "general trend is unknown there. Add the reference sites' counts, or leave such periods out.",
            "/time",
        )


def _complete(table: pl.DataFrame, name: str, pointer: str) -> pl.Series:
    values = any_column(table, name, pointer)
    fix = "Fill it in, or leave such rows out."
    refuse_rows(values.is_null().to_numpy(), "missing_values", f"'{name}' is missing", fix, pointer)
    return values


def _ranks(values: pl.Series) -> Ints:
    return values.rank("dense").to_numpy().astype(np.int64) - 1


def _words(values: pl.Series) -> pl.Series:
    return as_text(values).str.to_lowercase()


def _ordered(time: pl.Series) -> pl.Series:
    if time.dtype == pl.String and _words(time).is_in(list(_STAGES)).all():
        return _words(time).replace_strict(_STAGES)
    return times(time, "/time")


def _flags(treated: pl.Series) -> Bools:
    flags = _words(treated).replace_strict(TRUTHS, default=None, return_dtype=pl.Boolean)
    fix = "Use 1, true or yes in the periods when a site had the measure, and 0, false or no in the others."
    fault = f"'{treated.name}' is neither 0 nor 1"
    refuse_rows(flags.is_null().to_numpy(), "invalid_value", fault, fix, "/treated")
    return flags.to_numpy()

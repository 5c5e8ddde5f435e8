"""The reported explanation's draws, under the names that the summary shows."""

import numpy as np
import polars as pl
from scipy.special import expit

from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.weighing import Weighing
from riskfit.arrays import Floats
from riskfit.tables.roles import in_years, positions


def _dispersion_names(model: Model) -> list[str]:
    return [extra.name for extra in model.family.extras]


def _step_names(changes: int) -> list[str]:
    counts = {"change": changes, "rate": changes + 1, "ratio": changes}
    return [f"{name}[{number + 1}]" for name, count in counts.items() for number in range(count)]


def names_known_beforehand(model: Model) -> list[str]:
    """With `auto`, the rest depend on what is found."""
    return ([] if model.spec.changes == "auto" else _step_names(model.most_changes)) + _dispersion_names(
        model
    )


def named_draws(model: Model, weighing: Weighing, paths: Paths) -> dict[str, Floats]:
    times, changes = positions(model.series.times), weighing.changes
    to_rate = expit if model.series.has_trials else np.exp
    if weighing.explanation == "trend":
        first, last = to_rate(paths.eta(times[[0, -1]], (times[0], times[-1])))
        draws = {"rate[first]": first, "rate[last]": last, "ratio[trend]": last / first}
    else:
        rates = np.maximum(to_rate(paths.levels[:, : changes + 1].T), 1e-200)
        shown = in_years(times) if model.series.times.dtype == pl.Date else times
        when = shown[np.searchsorted(times, paths.moments[:, :changes].T, side="right") - 1]
        draws = dict(zip(_step_names(changes), [*when, *rates, *(rates[1:] / rates[:-1])], strict=True))
    return draws | {name: np.exp(paths.log_dispersion[:, 0]) for name in _dispersion_names(model)}

"""A series together with its family and priors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.change_points.priors import Prior, rate_distribution, read_prior, with_defaults
from riskfit.analyses.change_points.seasons import Cycle, cycles_of, refuse_season
from riskfit.analyses.change_points.series import (
    MAX_CHANGES,
    ChangePointSpec,
    FamilyName,
    Series,
    read_series,
)
from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Predicted

DEFAULT_MAX_CHANGES = 5
# Long work calls this often, and it raises when the job must stop.
Tick = Callable[[], None]


def predicted(family: Family, eta: Floats, sizes: Floats, log_dispersion: Floats | float) -> Predicted:
    """Returns the counts' distribution, from the log or logit of the rate and the trials or exposure."""
    extras = {extra.name: np.asarray(log_dispersion) for extra in family.extras}
    if family.support == "successes":
        return Predicted("logit", eta, extras, sizes)
    with np.errstate(divide="ignore"):
        return Predicted("log", eta + np.log(sizes), extras)


@dataclass(frozen=True)
class ChangeModel:
    spec: ChangePointSpec  # resolved
    series: Series
    family: Family
    most_changes: int
    rate_prior: Prior
    trend_prior: Prior
    dispersion_prior: Prior | None
    wander_prior: Prior
    season_prior: Prior
    cycles: tuple[Cycle, ...]

    @property
    def p_wander(self) -> float:
        return self.spec.priors.p_wander if self.spec.wander else 0

    @property
    def p_plain(self) -> float:
        """The prior probability that the level does not wander and that there is no season."""
        return (1 - self.p_wander) * (1 - self.spec.priors.p_season) ** len(self.cycles)

    def log_likelihood(self, eta: Floats, log_dispersion: float) -> Floats:
        """Returns periods × points. `eta` has that shape, or one value for each point."""
        distribution = predicted(self.family, eta, self.series.sizes[:, None], log_dispersion)
        with np.errstate(all="ignore"):
            return self.family.log_density(self.series.counts[:, None], distribution)


def _family_name(spec: ChangePointSpec) -> FamilyName:
    has_trials = spec.trials is not None
    name = spec.family or ("beta_binomial" if has_trials else "negbinomial")
    if has_trials != (FAMILIES[name].support == "successes"):
        detail = (
            f"The family {name} takes no `trials`. Use beta_binomial or binomial, or give them as `exposure`."
            if has_trials
            else f"The family {name} needs `trials`, the column that the events are out of."
        )
        raise InputError("invalid_model", detail, "/family")
    return name


def _most_changes(spec: ChangePointSpec, periods: int) -> int:
    if spec.changes == "auto":
        most, pointer = spec.max_changes or min(DEFAULT_MAX_CHANGES, periods // 2), "/max_changes"
    else:
        most, pointer = spec.changes, "/changes"
    if not 0 <= most <= MAX_CHANGES:
        raise InputError("invalid_model", f'`changes` must be "auto" or from 0 to {MAX_CHANGES}.', pointer)
    if most >= periods:
        detail = f"{most} changes take at least {most + 1} periods, and there are {periods}. Ask for fewer."
        raise InputError("too_few_periods", detail, pointer)
    return most


def build_model(table: pl.DataFrame, spec: ChangePointSpec) -> ChangeModel:
    name = _family_name(spec)
    series = read_series(table, spec)
    most = _most_changes(spec, series.periods)
    family = FAMILIES[name]
    # Whoever asks for a family without overdispersion asks for the textbook model of independent periods.
    wander = bool(family.extras) if spec.wander is None else spec.wander
    season = bool(family.extras) if spec.season is None else spec.season
    cycles = cycles_of(series.times, season)
    if spec.season and not cycles:
        raise refuse_season(series.times)
    priors = with_defaults(spec.priors, family, series, wander)
    defaults = {
        "family": name,
        "priors": priors,
        "max_changes": most if spec.changes == "auto" else None,
        "wander": wander,
        "season": bool(cycles) and season,
    }
    # Defaults are read back from their text, so that the resolved spec gives the very same draws.
    return ChangeModel(
        spec=spec.model_copy(update=defaults),
        series=series,
        family=family,
        most_changes=most,
        rate_prior=read_prior(priors, "rate", rate_distribution(family)),
        trend_prior=read_prior(priors, "trend", "logistic"),
        dispersion_prior=read_prior(priors, family.extras[0].name, "inv_gamma") if family.extras else None,
        wander_prior=read_prior(priors, "wander", "logistic"),
        season_prior=read_prior(priors, "season", "logistic"),
        cycles=cycles,
    )

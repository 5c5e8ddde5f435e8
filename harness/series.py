"""Simulated series whose true rate is known."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from riskfit.analyses.change_points.explanations import weigh
from riskfit.analyses.change_points.model import ChangeModel, build_model, predicted
from riskfit.analyses.change_points.series import ChangePointSpec, FamilyName
from riskfit.arrays import Floats
from riskfit.model.families import FAMILIES


def wandering(rng: np.random.Generator, periods: int, rho: float, sd: float) -> Floats:
    """An AR(1) series with this marginal SD or, where `rho` is 1, a random walk whose steps have it."""
    values = rng.normal(0, sd, periods)
    for at in range(1, periods):
        values[at] = rho * values[at - 1] + (np.sqrt(1 - rho**2) or 1) * values[at]
    return values - values.mean() if rho == 1 else values


def months(count: int) -> list[date]:
    return [date(2000 + month // 12, month % 12 + 1, 1) for month in range(count)]


@dataclass(frozen=True)
class Scenario:
    """With a `shape`, each period's rate varies about its mean with a CV of about 1 / sqrt(shape).

    `wander` is the `rho` and `sd` of `wandering`. With a `season`, the periods are months, and the rate is
    that many times as high in the three of summer.
    """

    means: Floats
    family: FamilyName = "negbinomial"
    shape: float | None = None
    wander: tuple[float, float] | None = None
    season: float | None = None

    def simulate(self, rng: np.random.Generator) -> ChangeModel:
        sizes = rng.uniform(0.7, 1.3, len(self.means))
        if FAMILIES[self.family].support == "successes":
            trials = 5 * self.means.max()
            role, sizes, eta = "trials", np.ceil(sizes * trials), np.log(self.means / (trials - self.means))
            truth, dispersion = FAMILIES["beta_binomial" if self.shape else "binomial"], 4 * (self.shape or 1)
        else:
            role, eta = "exposure", np.log(self.means)
            truth, dispersion = FAMILIES["negbinomial" if self.shape else "poisson"], self.shape or 1
        times = months(len(eta)) if self.season else np.arange(len(eta))
        if self.season:
            eta = eta + np.log(self.season) * np.isin(np.arange(len(eta)) % 12, (5, 6, 7))
        if self.wander:
            eta = eta + wandering(rng, len(eta), *self.wander)
        counts = np.zeros(1)
        while not counts.any():
            counts = truth.sample(rng, predicted(truth, eta, sizes, np.log(dispersion)))
        table = pl.DataFrame({"time": times, "count": counts, role: sizes})
        spec = {"time": "time", "count": "count", role: role, "family": self.family}
        return build_model(table, ChangePointSpec.model_validate(spec))

    def outcomes(self, runs: int, seed: int) -> list[int | str]:
        """For each run: "constant", "wandering", "trend" or the number of changes reported."""
        rng = np.random.default_rng(seed)
        weighings = (weigh(self.simulate(rng)) for _ in range(runs))
        return [weighing.changes or weighing.explanation for weighing in weighings]

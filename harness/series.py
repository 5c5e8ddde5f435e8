"""Simulated series whose true rate is known."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.change_points.explanations import weigh
from riskfit.analyses.change_points.model import ChangeModel, build_model, predicted
from riskfit.analyses.change_points.series import ChangePointSpec, FamilyName
from riskfit.arrays import Floats
from riskfit.model.families import FAMILIES


@dataclass(frozen=True)
class Scenario:
    """With a `shape`, each period's rate varies about its mean with a CV of about 1 / sqrt(shape)."""

    means: Floats
    family: FamilyName = "negbinomial"
    shape: float | None = None

    def simulate(self, rng: np.random.Generator) -> ChangeModel:
        sizes = rng.uniform(0.7, 1.3, len(self.means))
        if FAMILIES[self.family].support == "successes":
            trials = 5 * self.means.max()
            role, sizes, eta = "trials", np.ceil(sizes * trials), np.log(self.means / (trials - self.means))
            truth, dispersion = FAMILIES["beta_binomial" if self.shape else "binomial"], 4 * (self.shape or 1)
        else:
            role, eta = "exposure", np.log(self.means)
            truth, dispersion = FAMILIES["negbinomial" if self.shape else "poisson"], self.shape or 1
        counts = np.zeros(1)
        while not counts.any():
            counts = truth.sample(rng, predicted(truth, eta, sizes, np.log(dispersion)))
        table = pl.DataFrame({"time": np.arange(len(counts)), "count": counts, role: sizes})
        spec = {"time": "time", "count": "count", role: role, "family": self.family}
        return build_model(table, ChangePointSpec.model_validate(spec))

    def outcomes(self, runs: int, seed: int) -> list[int | str]:
        """For each run: "constant", "trend" or the number of changes reported."""
        rng = np.random.default_rng(seed)
        weighings = (weigh(self.simulate(rng)) for _ in range(runs))
        return [weighing.changes or weighing.explanation for weighing in weighings]

"""The parent's model fitted again with other weights, and with all else as it was.

The layout holds the levels, the scaling and the priors, so none of them moves. A group left with no rows
keeps its effects, which the sampler then draws from the population of groups: it is a new group.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskfit.analyses.regression.cross_validation.bridge import Bridged, bridge
from riskfit.analyses.regression.distributions import likelihood
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader, Draws
from riskfit.engine.fit import fit
from riskfit.jobs import Progress, Sampler
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations

# A repair measures one number, with the help of another posterior's draws, so a short run will do.
_REPAIR_CHAINS, _REPAIR_DRAWS = 2, 1000


@dataclass
class Refitter:
    """Keeps count of the work."""

    layout: Layout
    observations: Observations
    sampler: Sampler
    progress: Progress
    repair_refits_left: int
    refits: int = 0
    unconverged: int = 0
    cpu_s: float = 0

    def draws(self, weights: Floats, stage: str, done: float, sampler: Sampler | None = None) -> Draws | None:
        """Fits the model again and returns its draws, or None if it did not converge."""
        self.refits += 1
        seed = int(np.random.SeedSequence([self.sampler.seed, self.refits]).generate_state(1)[0])
        sampled, convergence = fit(
            self.layout,
            replace(self.observations, weights=weights),
            (sampler or self.sampler).model_copy(update={"seed": seed}),
            progress=lambda *_: self.progress(stage, done),
        )
        self.cpu_s += sampled.timings["sampling_cpu_s"]
        if convergence.is_usable(sampled.sample_stats["diverging"].mean()):
            return sampled.draws
        self.unconverged += 1
        return None

    def log_likelihood(self, rows: Ints, read: DrawReader, draws: int) -> Floats:
        """rows × draws."""
        return likelihood(self.layout, self.observations, rows, read, draws).at(slice(0, len(rows)))

    def repair(
        self, row: int, training: Floats, done: float, without: Floats | None, within: Floats | None
    ) -> Bridged | None:
        """The density of one more observation of this row, given those that `training` counts."""
        short = Sampler(seed=0, chains=_REPAIR_CHAINS, draws=_REPAIR_DRAWS)

        def tempered(weight: float) -> Floats | None:
            if not self.repair_refits_left:
                return None
            self.repair_refits_left -= 1
            weights = training.copy()
            weights[row] += weight
            draws = self.draws(weights, "repairing", done, short)
            return None if draws is None else self.log_likelihood(np.array([row]), draws.of, draws.count)[0]

        return bridge(without, within, tempered)

"""Samples a model again and again for nearly the same rows, by carrying on a chain that is already tuned.

Any whitening and any metric are exact, so those of the earlier rows serve, and only the likelihood is new.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from riskfit.arrays import Floats
from riskfit.compiled import sampler_program
from riskfit.draws import Draws
from riskfit.engine.bundle import STATS, pack
from riskfit.engine.cells import collapse, informative_rows, kernel_data
from riskfit.engine.chains import Output, Samplers
from riskfit.engine.channels import centring
from riskfit.engine.curvature import linear
from riskfit.engine.fit import Sampled, Tuning, fit
from riskfit.engine.products import products_data
from riskfit.engine.program import Program, prepare
from riskfit.jobs import Sampler
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations
from riskfit.posterior.convergence import ROUGH_RHAT, Convergence, split_rhat
from riskfit.timing import Stopwatch

# The chain starts in the earlier rows' posterior, and a draw is all but independent of the one before.
_SKIPPED = 6
_LEAST_ACCEPTANCE = 0.6
# With fewer cells, making the cross-products takes longer than a short chain gains by them.
_CELLS_FOR_PRODUCTS = 3000


def _with_rows(program: Program, observations: Observations) -> Program:
    layout, latent = program.layout, program.latent
    cells = collapse(informative_rows(layout, observations, latent, program.centring.shifts, False))
    is_long = len(cells.y) >= _CELLS_FOR_PRODUCTS
    products = products_data(linear(cells, latent.end), latent, program.mode) if is_long else None
    data = program.data[: program.model_bytes] + pack(products or kernel_data(cells, latent.end))
    return replace(program, data=data, cells=len(cells.y))


@dataclass
class Refits:
    """One chain. A copy goes its own way."""

    layout: Layout
    _tuning: Tuning | None = None
    # Set once the rows have moved the effects so far that each fit needs a whitening of its own.
    _is_far: bool = False

    def _carry_on(
        self, tuning: Tuning, observations: Observations, sampler: Sampler, tick: Callable[..., None]
    ) -> Sampled:
        first, stopwatch = tuning.program, Stopwatch()
        plan = replace(tuning.plan, seed=(sampler.seed, 0), windows=(), first=0)
        shape = 1, _SKIPPED + sampler.draws
        output = Output(Draws.empty(STATS, *shape), Draws.empty(list(first.classes), *shape, first.singles))
        with Samplers(sampler_program(), 1) as samplers:
            with stopwatch.stage("prepare_s"):
                program = (
                    prepare(self.layout, observations, near=first.mode)
                    if self._is_far
                    else _with_rows(first, observations)
                )
            with stopwatch.stage("sampling_s"):
                [chain] = samplers.run_round(program, plan, tuning.states[:1], output, tick)
        draws, kept = output.draws, np.s_[:, :, _SKIPPED:]
        return Sampled(
            Draws(draws.names, draws.values[kept].copy(), draws.singles[kept].copy()),
            dict(zip(STATS, output.stats.values[:, :, _SKIPPED:], strict=True)),
            (),
            stopwatch.seconds | {"sampling_cpu_s": chain.cpu_s},
            replace(tuning, states=[chain.state]),
        )

    def sample(
        self, observations: Observations, seed: int, draws: int, tick: Callable[..., None]
    ) -> tuple[Sampled, Floats]:
        """Returns the draws and their R-hats. Where carrying on goes badly, it fits and tunes afresh."""
        sampler, tuning = Sampler.model_construct(seed=seed, chains=1, draws=draws), self._tuning
        if tuning and np.array_equal(
            centring(self.layout, observations, tuning.program.latent).shifts, tuning.program.centring.shifts
        ):
            sampled = self._carry_on(tuning, observations, sampler, tick)
            if _is_stiff(sampled) and not self._is_far:
                self._is_far = True
                sampled = self._carry_on(tuning, observations, sampler, tick)
            rhat = np.concatenate([split_rhat(part) for part in sampled.draws.parts])
            rhat[list(tuning.program.fixed)] = np.nan
            if not (_is_stiff(sampled) or sampled.sample_stats["diverging"].any() or any(rhat > ROUGH_RHAT)):
                self._tuning = sampled.tuning
                return sampled, rhat
        # One chain cannot show that there is a second mode. So a fit that did not mix is not carried on.
        if FAMILIES[self.layout.family].fitting.has_rival_modes:
            sampler = sampler.model_copy(update={"chains": 2})
        is_enough = Convergence.is_roughly_mixed
        sampled, mixing = fit(
            self.layout, observations, sampler, progress=tick, is_enough=is_enough, keeps_tuning=True
        )
        self._tuning = sampled.tuning if mixing.max_rhat <= ROUGH_RHAT else None
        return sampled, mixing.rhat


def _is_stiff(sampled: Sampled) -> bool:
    return bool(sampled.sample_stats["acceptance_rate"].mean() < _LEAST_ACCEPTANCE)

"""Samples a model, and tries again by itself until the chains meet their targets or the budget is spent."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.engine.build import sampler_program
from riskfit.engine.bundle import STATS
from riskfit.engine.chains import Round, run_round
from riskfit.engine.cores import cores
from riskfit.engine.program import prepare
from riskfit.jobs import Progress, Sampler, ignore_progress
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations
from riskfit.posterior.convergence import Convergence, convergence
from riskfit.timing import Stopwatch

# Each window but the last ends with a new metric.
_WARMUP = (20, 35, 55, 50)
_RETRY_WARMUP = (100, 100)
# The acceptance rates that step sizes are tuned to. Divergences move a fit to the next.
_ACCEPTANCES = (0.85, 0.95, 0.99, 0.998)
_MOST_THINNING = 16
# No round starts that would take a fit past this many gradients for each draw asked for. Most need about ten.
_GRADIENTS_A_DRAW = 2000
_DIVERGING = STATS.index("diverging")
_BLAS = ThreadpoolController()


@dataclass(frozen=True)
class Sampled:
    draws: Draws  # in the order of `Layout.classes`
    sample_stats: Mapping[str, Floats]  # chains × draws for each of STATS
    retries: tuple[str, ...]  # what was done beyond the first run, in plain words
    timings: Mapping[str, float]


def _extended(values: Floats, more: Floats) -> Floats:
    """Joins two runs and keeps every second draw, so that longer chains take no more room."""
    joined = np.concatenate([values, more], axis=2)
    joined[_DIVERGING, :, 1::2] = np.maximum(joined[_DIVERGING, :, ::2], joined[_DIVERGING, :, 1::2])
    return joined[:, :, 1::2]


def fit(
    layout: Layout,
    observations: Observations,
    sampler: Sampler,
    prior_only: bool = False,
    progress: Progress = ignore_progress,
    executable: Path | None = None,
) -> tuple[Sampled, Convergence]:
    """`progress` gets the fraction of the sampling that is done."""
    stopwatch = Stopwatch()
    executable = executable or sampler_program()
    # More BLAS threads would round differently from one machine's load to the next.
    with stopwatch.stage("prepare_s"), _BLAS.limit(limits=1):
        program = prepare(layout, observations, prior_only, lambda: progress("preparing", 0))

    acceptances = list(_ACCEPTANCES)
    plan = Round((sampler.seed, 0), _WARMUP, acceptances.pop(0), sampler.draws)
    states: list[Floats | None] = [None] * sampler.chains
    gradients_left, cpu_s = _GRADIENTS_A_DRAW * sampler.chains * sampler.draws, 0.0
    retries: list[str] = []
    values, thin = np.empty(0), 1

    def report(fraction: float) -> None:
        # Each round takes most of what is left of the bar, since it is most likely the last.
        left = 0.2 ** len(retries)
        progress("retrying" if retries else "sampling", 1 - left + 0.8 * left * fraction)

    while True:
        report(0)
        with stopwatch.stage("sampling_s"):
            chains = run_round(executable, program, plan, states, report)
            fresh = np.stack([chain.values for chain in chains]).transpose(2, 0, 1)
            values = fresh if plan.windows else _extended(values, fresh)
            draws = program.draws(values[len(STATS) :])
        report(1)
        with stopwatch.stage("diagnostics_s"), cores() as threads:
            diagnosed = convergence(draws, threads).with_constants_stuck()
        states, spent = [chain.state for chain in chains], sum(chain.gradients for chain in chains)
        gradients_left -= spent
        cpu_s += sum(chain.cpu_s for chain in chains)
        divergences = int(values[_DIVERGING].sum())
        if diagnosed.meets_targets(divergences) or 2 * spent > gradients_left:
            break
        plan = replace(plan, seed=(sampler.seed, len(retries) + 1), thin=thin)
        if divergences and acceptances:
            plan = replace(plan, windows=_RETRY_WARMUP, acceptance=acceptances.pop(0))
            retries.append(f"Sampled again with smaller steps, since {divergences} of the draws diverged.")
        elif not diagnosed.meets_targets() and thin < _MOST_THINNING:
            plan, thin = replace(plan, windows=()), 2 * thin
            retries.append(f"Ran the chains to {thin} times their length and kept one draw in {thin}.")
        else:
            break
    stats = dict(zip(STATS, values[: len(STATS)].copy(), strict=True))
    return Sampled(draws, stats, tuple(retries), stopwatch.seconds | {"sampling_cpu_s": cpu_s}), diagnosed

"""Samples a model, and tries again by itself until the chains meet their targets or the budget is spent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from riskfit.arrays import Floats
from riskfit.compiled import sampler_program
from riskfit.draws import Draws
from riskfit.engine.bundle import STATS
from riskfit.engine.chains import Output, Round, Samplers
from riskfit.engine.cores import cores
from riskfit.engine.program import FEWEST_SINGLES, Program, prepare
from riskfit.errors import InputError
from riskfit.jobs import Progress, Sampler, ignore_progress
from riskfit.model.families.special import log1m_exp
from riskfit.model.layout import Layout, Prior
from riskfit.model.matrices import Observations
from riskfit.model.precision import at_rho
from riskfit.posterior.chunks import chunks
from riskfit.posterior.convergence import Convergence, convergence
from riskfit.timing import Stopwatch

# Each window but the last ends with a new metric.
_WARMUP = (15, 25, 35, 40)
_RETRY_WARMUP = (100, 100)
# The acceptance rates that step sizes are tuned to. Divergences move a fit to the next, and to NUTS.
_ACCEPTANCES = (0.75, 0.95, 0.99, 0.998)
_MOST_THINNING = 16
# No round starts that would take a fit past this many gradients for each draw asked for. Most need three.
_GRADIENTS_A_DRAW = 2000
# From the median to the 97.5% point, in interquartile ranges. A normal has 1.45. A Cauchy has 6.4, but a
# fixed length may show as little as 2.
_LONG_TAIL = 1.75
# Up to about this many of its scales an SD is sampled by its log, which shortens any tail.
_LOG_LIKE = 2.5
# From rho's median to its 97.5% point, its term's SD grows by more than this factor if rho may be near one.
_LONG_REACH = 2.5
# Only a round of at most this many gradients × (cells + coordinates), under a second, is redone for its SDs.
_QUICK_ROUND = 10**7
# Another fold of like rows moves the mode by about half a squared SD for each parameter.
_FAR_STEP, _FAR_STEP_EACH = 50, 2
_MOST_BYTES = 2_200_000_000
_DIVERGING = STATS.index("diverging")
_BLAS = ThreadpoolController()


@dataclass(frozen=True)
class Tuning:
    """What a refit needs in order to carry the chains on."""

    program: Program
    plan: Round
    states: Sequence[Floats | None]


@dataclass(frozen=True)
class Sampled:
    draws: Draws  # in the order of `Layout.classes`
    sample_stats: Mapping[str, Floats]  # chains × draws for each of STATS
    retries: tuple[str, ...]  # what was done beyond the first run, in plain words
    timings: Mapping[str, float]
    tuning: Tuning | None = None  # only if asked for, since it holds all the rows


def check_room_for_draws(width: int, sampler: Sampler, effects: int = 0) -> None:
    """`width` is the number of values that the job stores for each draw.

    `effects` of them may be held in single precision. Only `fit` finds out whether they can, and asks again.
    """
    most = _MOST_BYTES // (8 * width - 4 * effects * (effects >= FEWEST_SINGLES))
    if (draws := sampler.chains * sampler.draws) > most:
        raise InputError(
            "too_many_draws",
            f"{draws:,} draws of {width:,} parameters are more than the {_MOST_BYTES / 1e9} GB "
            f"that a job may store. Ask for at most {most:,} draws in all.",
        )


def _make_room(output: Output) -> int:
    """Moves every second draw to the front, so that longer chains take no more room. Gives their number."""
    diverging = output.stats.values[_DIVERGING]
    kept = diverging.shape[1] // 2
    diverging[:, 1::2] = np.maximum.reduceat(diverging, 2 * np.arange(kept), axis=1)
    for part in (*output.stats.parts, *output.draws.parts):
        for chunk in chunks(len(part), output.draws.count):
            part[chunk, :, :kept] = part[chunk, :, 1::2]
    return kept


def _lacks_variance(prior: Prior) -> bool:
    return prior.distribution == "cauchy" or (prior.distribution == "student_t" and prior.arguments[0] <= 2)


def _open_sides(program: Program, draws: Draws) -> Iterator[tuple[str, Floats]]:
    """Gives the draws, on the sampler's scale, whose upper tail may fall as slowly as a Cauchy's."""
    for coefficient in program.latent.coefficients:
        if _lacks_variance(coefficient.prior):
            values = draws.of([coefficient.name])[0]
            yield from ((coefficient.name, side * values) for side in (1, -1))
    sds = [(sd, block.precision) for block in program.latent.terms for sd in block.sds]
    for (sd, precision), scale in zip(sds, program.sd_scales, strict=True):
        if sd.prior.is_bounded:
            continue
        unit = draws.of([sd.name])[0] / scale
        if precision and precision.rho:
            unit /= [at_rho(precision.sd_powers, rho) for rho in draws.view(precision.rho.name)]
        if np.quantile(unit, 0.99) > _LOG_LIKE:
            yield sd.name, unit + log1m_exp(-unit)


@np.errstate(all="ignore")
def _long_tailed(program: Program, draws: Draws) -> str | None:
    """Names a parameter whose tail a fixed length would cut short, with no sign in R-hat or ESS."""
    for name, values in _open_sides(program, draws):
        lower, median, upper, far = np.quantile(values, [0.25, 0.5, 0.75, 0.975])
        if far - median > _LONG_TAIL * (upper - lower):
            return name
    return None


@np.errstate(all="ignore")
def _rho_near_one(program: Program, draws: Draws) -> str | None:
    """Names a rho near one, where a series and the intercept drift far apart and a few draws decide SDs.

    The draws' own variance cannot show this, since a run that has missed the far draws looks settled.
    """
    for block in program.latent.terms:
        if (precision := block.precision) and precision.rho:
            median, far = np.quantile(draws.view(precision.rho.name), [0.5, 0.975])
            if at_rho(precision.sd_powers, far) > _LONG_REACH * at_rho(precision.sd_powers, median):
                return precision.rho.name
    return None


def _sample(
    samplers: Samplers,
    program: Program,
    sampler: Sampler,
    progress: Progress,
    is_enough: Callable[[Convergence, int], bool],
    skims_effects: bool,
    near: Tuning | None,
    stopwatch: Stopwatch,
) -> tuple[Sampled, Convergence]:
    acceptances = list(_ACCEPTANCES)
    plan = Round((sampler.seed, 0), _WARMUP[-1:] if near else _WARMUP, acceptances.pop(0))
    states: Sequence[Floats | None] = near.states if near else [None] * sampler.chains
    gradients_left, cpu_s = _GRADIENTS_A_DRAW * sampler.chains * sampler.draws, 0.0
    retries: list[str] = []
    was_lengthened = False
    # A fold, an imputation or a rough fit is only one step of a larger job, with a target of its own.
    stands_alone = is_enough is Convergence.meets_targets and not skims_effects
    shape = sampler.chains, sampler.draws
    output = Output(Draws.empty(STATS, *shape), Draws.empty(list(program.classes), *shape, program.singles))

    def report(fraction: float) -> None:
        # Each round takes most of what is left of the bar, since it is most likely the last.
        left = 0.2 ** len(retries)
        progress("retrying" if retries else "sampling", 1 - left + 0.8 * left * fraction)

    while True:
        report(0)
        with stopwatch.stage("sampling_s"):
            chains = samplers.run_round(program, plan, states, output, report)
        report(1)
        with stopwatch.stage("diagnostics_s"), cores() as threads:
            diagnosed = convergence(output.draws, threads, list(program.classes.values()), skims_effects)
            diagnosed = replace(diagnosed, fixed=list(program.fixed)).with_constants_stuck()
        states, spent = [chain.state for chain in chains], sum(chain.gradients for chain in chains)
        gradients_left -= spent
        cpu_s += sum(chain.cpu_s for chain in chains)
        divergences = int(output.stats.values[_DIVERGING].sum())
        long_tailed = None if plan.needs_nuts else _long_tailed(program, output.draws)
        may_redo = stands_alone and not retries and spent * (program.cells + program.size) <= _QUICK_ROUND
        rho = _rho_near_one(program, output.draws) if may_redo else None
        if (is_enough(diagnosed, divergences) and not (long_tailed or rho)) or 2 * spent > gradients_left:
            break
        plan = replace(plan, seed=(sampler.seed, len(retries) + 1))
        if divergences and acceptances:
            plan = replace(
                plan, windows=_RETRY_WARMUP, acceptance=acceptances.pop(0), needs_nuts=True, first=0
            )
            retries.append(f"Sampled again with smaller steps, since {divergences} of the draws diverged.")
        elif long_tailed:
            plan = replace(plan, windows=_RETRY_WARMUP, needs_nuts=True, first=0)
            retries.append(f"Sampled again with longer trajectories, since {long_tailed} has a long tail.")
        elif rho:
            # Rejections repeat the far draws. This all but ends that, for less than thinning alone.
            plan = replace(plan, windows=_WARMUP[-1:], acceptance=acceptances.pop(0), thin=2)
            retries.append(f"Sampled again with smaller steps for twice as long, since {rho} may be near 1.")
        elif not is_enough(diagnosed, 0) and plan.thin < _MOST_THINNING:
            # A fixed length that has failed twice is too short for some direction, which NUTS can follow.
            needs_nuts, thin = plan.needs_nuts or was_lengthened, 2 * plan.thin
            was_lengthened = True
            plan = replace(plan, windows=(), thin=thin, needs_nuts=needs_nuts, first=_make_room(output))
            retries.append(f"Ran the chains to {thin} times their length and kept one draw in {thin}.")
        else:
            break
    stats, timings = dict(zip(STATS, output.stats.values, strict=True)), {"sampling_cpu_s": cpu_s}
    tuning = Tuning(program, plan, states)
    return Sampled(output.draws, stats, tuple(retries), stopwatch.seconds | timings, tuning), diagnosed


def fit(
    layout: Layout,
    observations: Observations,
    sampler: Sampler,
    prior_only: bool = False,
    progress: Progress = ignore_progress,
    executable: Path | None = None,
    is_enough: Callable[[Convergence, int], bool] = Convergence.meets_targets,
    keeps_tuning: bool = False,
    skims_effects: bool = False,
    near: Tuning | None = None,
) -> tuple[Sampled, Convergence]:
    """`progress` gets the fraction of the sampling that is done, and `is_enough` gets the divergences too.

    `near` is of nearly the same rows. The chains go on from its mode and metric, and tune only their steps.
    Where the two prove far apart, as when one has a wild row, they start afresh.
    """
    stopwatch = Stopwatch()
    with Samplers(executable or sampler_program(), sampler.chains) as samplers:
        # More BLAS threads would round differently from one machine's load to the next.
        with stopwatch.stage("prepare_s"), _BLAS.limit(limits=1):
            tick, mode = partial(progress, "preparing", 0), near.program.mode if near else None
            program = prepare(layout, observations, prior_only, tick, near=mode)
            if near and not program.mode.last_step < _FAR_STEP + _FAR_STEP_EACH * program.latent.end:
                near, program = None, prepare(layout, observations, prior_only, tick)
        check_room_for_draws(len(program.classes), sampler, program.singles)
        sampled, diagnosed = _sample(
            samplers, program, sampler, progress, is_enough, skims_effects, near, stopwatch
        )
    return sampled if keeps_tuning else replace(sampled, tuning=None), diagnosed

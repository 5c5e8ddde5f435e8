"""Samples a program, judges the draws by the rules for every fit, and tries again where that may help."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from riskfit.analyses.stan_programs import cmdstan
from riskfit.analyses.stan_programs.declarations import Checked
from riskfit.analyses.stan_programs.flow import LOG_LIK
from riskfit.analyses.stan_programs.literals import from_json
from riskfit.analyses.stan_programs.output import Messages, stan_name, variable_of
from riskfit.analyses.stan_programs.spec import StanOptions
from riskfit.analyses.stan_programs.types import Values
from riskfit.arrays import Bools, Floats
from riskfit.draws import Draws
from riskfit.engine.cores import core_count, cores
from riskfit.errors import InputError
from riskfit.jobs import Progress, Sampler
from riskfit.posterior.convergence import Convergence, convergence
from riskfit.timing import Stopwatch

# By ArviZ's names, as the engine's are.
_STATS = {
    "lp__": "lp",
    "divergent__": "diverging",
    "energy__": "energy",
    "n_leapfrog__": "n_steps",
    "treedepth__": "tree_depth",
    "stepsize__": "step_size",
    "accept_stat__": "acceptance_rate",
}
_ADAPT_DELTAS = (0.95, 0.99)
_MOST_RETRIES = 3
# No round starts that would take a fit past this many gradients for each draw asked for.
_GRADIENTS_A_DRAW = 2000
# Chains so far apart are in different modes, and longer ones would stay there.
_HOPELESS_RHAT = 1.5
# A value that varies by so small a share of itself is a constant with rounding error, as in L * L'.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Fit:
    columns: tuple[str, ...]  # CmdStan's names for the draws
    draws: Draws  # all but `log_lik`
    log_lik: Floats  # observations × draws
    stats: Draws
    convergence: Convergence
    is_undefined: Bools  # for each of the draws' names
    messages: Messages
    options: StanOptions
    retries: tuple[str, ...] = ()

    def stat(self, name: str) -> Floats:
        """chains × draws. A program with no parameters has zeros for most."""
        known = name in self.stats.names
        return (
            self.stats.values[self.stats.names.index(name)]
            if known
            else np.zeros(self.stats.values.shape[1:])
        )

    @property
    def divergences(self) -> int:
        return int(self.stat("diverging").sum())


def scores_rows(program: Checked) -> bool:
    """Whether `log_lik` is an array of numbers that the program works out."""
    derived = [*program.transformed_parameters, *program.generated_quantities]
    types = [each.declared for each in derived if each.name == LOG_LIK]
    return any(each.sizes and not each.parts and not each.is_complex for each in types)


def starting_values(program: Checked, options: StanOptions) -> float | Values:
    if not isinstance(options.inits, dict):
        return options.inits
    given = [each for each in program.parameters if each.name in options.inits]
    return {each.name: from_json(each, each.declared, options.inits[each.name]) for each in given}


def _arguments(program: Checked, options: StanOptions, sampler: Sampler) -> Mapping[str, Any]:
    common = {
        "chains": sampler.chains,
        "parallel_chains": min(sampler.chains, core_count()),
        "seed": cmdstan.stan_seed(sampler.seed),
        "refresh": max((options.iter_warmup + sampler.draws * options.thin) // 100, 1),
    }
    if not program.parameters:
        return common | cmdstan.without_parameters(sampler.draws)
    own = {"iter_sampling": sampler.draws * options.thin, "inits": starting_values(program, options)}
    return common | options.model_dump(exclude={"inits", "retry"}) | own


@np.errstate(all="ignore")
def _judged(program: Checked, written: Draws, messages: Messages, options: StanOptions) -> Fit:
    """Constants are left out of the judgement, and so is any derived quantity that is not always finite."""
    first = sum(name in _STATS for name in written.names)
    stats = Draws(tuple(_STATS[name] for name in written.names[:first]), written.values[:first].copy())
    variables = np.array([variable_of(name) for name in written.names], dtype=object)
    is_score = (variables == LOG_LIK) & scores_rows(program)
    start = int(is_score.argmax())
    kept = np.flatnonzero(~is_score)[first:]
    if not len(kept):
        raise InputError("no_output", "With these data, every variable that the program stores is empty.")
    columns, classes = tuple(written.names[at] for at in kept), variables[kept].tolist()
    values = written.values[kept] if is_score.any() else written.values[first:]
    draws = Draws(tuple(map(stan_name, columns)), values)

    with cores() as threads:
        found = convergence(draws, threads, classes)
    lowest, highest = values.min(axis=(1, 2)), values.max(axis=(1, 2))
    is_sampled = np.isin(variables[kept], [each.name for each in program.parameters])
    is_undefined = ~(np.isfinite(lowest) & np.isfinite(highest)) & ~is_sampled
    is_constant = highest - lowest <= _ROUNDING * np.abs(highest)
    is_constant &= np.isfinite(highest - lowest)
    for figures in (found.rhat, found.ess_bulk, found.ess_tail):
        figures[is_undefined | is_constant] = np.nan
    if is_constant[is_sampled].all() and "n_steps" in stats.names and stats.view("energy").std() > 0:
        found.ess_bulk[is_sampled] = found.ess_tail[is_sampled] = 0
    log_lik = written.values[start : start + is_score.sum()].reshape(-1, written.count)
    return Fit(columns, draws, log_lik, stats, found, is_undefined, messages, options)


def next_options(fit: Fit) -> tuple[StanOptions, str] | None:
    """The options most likely to meet the targets that this fit missed, and what they change."""
    options, higher = fit.options, [each for each in _ADAPT_DELTAS if each > fit.options.adapt_delta]
    if fit.divergences and higher:
        why = f"with smaller steps (adapt_delta {higher[0]}), since {fit.divergences:,} of the draws diverged"
        return options.model_copy(update={"adapt_delta": higher[0]}), f"Sampled again {why}."
    found = fit.convergence
    if found.meets_targets() or found.max_rhat > _HOPELESS_RHAT or not found.min_ess or options.thin > 500:
        return None
    thin = 2 * options.thin
    why = f"Sampled again with chains of {thin} times the length, and kept one draw in {thin}."
    return options.model_copy(update={"thin": thin}), why


def _is_enough(fit: Fit, has_failed: bool) -> bool:
    """A fit that has failed once must do more than scrape through by the luck of another try."""
    if has_failed or fit.options.retry == "until_targets":
        return fit.convergence.meets_targets(fit.divergences)
    return fit.options.retry == "never" or fit.convergence.is_usable(fit.divergences / fit.draws.count)


def fit_program(
    program: Checked,
    executable: Path,
    data: Values,
    options: StanOptions,
    sampler: Sampler,
    progress: Progress,
    stopwatch: Stopwatch,
) -> Fit:
    """`progress` gets the fraction of the sampling that is done."""
    retries: list[str] = []
    gradients_left = float(_GRADIENTS_A_DRAW * sampler.chains * sampler.draws)

    def report(fraction: float) -> None:
        # Each round takes most of what is left of the bar, since it is most likely the last.
        left = 0.1 ** len(retries)
        progress("retrying" if retries else "sampling", 1 - left + 0.9 * left * fraction)

    while True:
        with stopwatch.stage("sampling_s"):
            ran = cmdstan.sample(
                executable, data, _arguments(program, options, sampler), sampler.draws, report
            )
        with stopwatch.stage("diagnostics_s"):
            fit = _judged(program, *ran, options)
        spent = fit.stat("n_steps").sum() * (options.thin + options.iter_warmup / sampler.draws)
        gradients_left -= spent
        can_retry = program.parameters and len(retries) < _MOST_RETRIES and 2 * spent <= gradients_left
        if _is_enough(fit, bool(retries)) or not can_retry or not (following := next_options(fit)):
            return replace(fit, retries=tuple(retries))
        options = following[0]
        retries.append(following[1])
        del fit, ran  # They may take gigabytes.

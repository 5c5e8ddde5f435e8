"""What a program was fitted to, for ArviZ: its outcome, with its log-likelihoods and its replicates."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from riskfit.analyses.stan_programs.data import bind
from riskfit.analyses.stan_programs.declarations import Checked, stored_program
from riskfit.analyses.stan_programs.flow import LOG_LIK, Flow
from riskfit.analyses.stan_programs.spec import StanSpec
from riskfit.arrays import Floats
from riskfit.draws import DrawReader, thinning
from riskfit.jobs import Parent
from riskfit.posterior.netcdf import MOST_VALUES, ByRow, Extra, Outcomes
from riskfit.posterior.stored import draw_count, stored_draws

_NO_LOG_LIK = f"The program needs a finite `{LOG_LIK}`, of at most {MOST_VALUES:,} values over all draws."
_NO_REPLICATES = (
    "The program needs an `outcome`, and just one generated quantity of its size that is drawn with an _rng "
    "function."
)


def log_lik_frames(log_lik: Floats) -> dict[str, pl.DataFrame]:
    """A column for each observation. Seven digits are plenty, and take half the room."""
    if not 0 < log_lik.size <= MOST_VALUES:
        return {}
    return {
        LOG_LIK: pl.DataFrame({str(row): values for row, values in enumerate(log_lik.astype(np.float32))})
    }


def _by_row(names: Sequence[str], read: DrawReader) -> ByRow:
    def of_rows(rows: Sequence[int] | np.ndarray) -> Callable[[slice], Floats]:
        return lambda part: read([names[row] for row in rows[part]])

    return of_rows


def _log_likelihoods(job: Parent, count: int) -> ByRow | str:
    def read(names: Sequence[str]) -> Floats:
        values = job.results.frame(LOG_LIK, names).to_numpy().T
        return values[:, thinning(values.shape[1], draw_count(job.results))].astype(float)

    try:
        read(["0"])
    except KeyError:
        return _NO_LOG_LIK
    return _by_row([str(row) for row in range(count)], read)


def _replicates(job: Parent, program: Checked, outcome: str | None, count: int) -> ByRow | str:
    flow, sizes = Flow.of(program), {each.name: each.declared.sizes for each in program.data}
    found = [
        each.name
        for each in program.generated_quantities
        if outcome
        and each.declared.sizes == sizes[outcome]
        and any("_rng(" in setting.value for setting in flow.settings[each.name])
    ]
    names = [each["name"] for each in job.results.document("summary")["parameters"] if each["class"] in found]
    return (
        _by_row(names, stored_draws(job.results))
        if len(found) == 1 and len(names) == count
        else _NO_REPLICATES
    )


def program_outcomes(job: Parent) -> Outcomes:
    program, spec = stored_program(job.results), StanSpec(**job.model)
    observed = None
    if spec.outcome:
        # In Stan's order, as `log_lik` is.
        observed = bind(program, spec.data, spec.indices, job.table()).values[spec.outcome].ravel("F")
    try:
        count = job.results.document("loo")["observations"]
    except KeyError:
        count = 0 if observed is None else len(observed)
    extras: dict[Extra, ByRow | str] = {
        "log_likelihood": _log_likelihoods(job, count),
        "posterior_predictive": _replicates(job, program, spec.outcome, count),
    }
    # A program may score its outcome in blocks, such as one for each site.
    is_by_row = observed is not None and len(observed) == count
    return Outcomes(
        spec.outcome or "observation", np.arange(1, count + 1), observed if is_by_row else None, extras=extras
    )

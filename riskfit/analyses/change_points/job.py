"""The change-point job, from its table to what it stores."""

from dataclasses import replace
from time import process_time

import numpy as np
import polars as pl
from scipy.special import expit

from riskfit.analyses import Kind, PredictionMethod
from riskfit.analyses.change_points.changes import StoredChanges, change_findings
from riskfit.analyses.change_points.explanations import Weighing, draw_paths, weigh
from riskfit.analyses.change_points.model import ChangeModel, build_model
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.prediction import predict
from riskfit.analyses.change_points.report import PLOTS, changes_report
from riskfit.analyses.change_points.series import ChangePointSpec, read_series
from riskfit.analyses.change_points.verdict import lone_periods, weights
from riskfit.analyses.predictions import Predictions
from riskfit.analyses.predictions_report import predictions_report
from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.expressions.values import type_of
from riskfit.jobs import Input, Parent, Progress, Resolved, Result, Sampler, Task
from riskfit.posterior.convergence import convergence
from riskfit.posterior.diagnostics import diagnose
from riskfit.posterior.netcdf import Outcomes
from riskfit.posterior.summary import summarise
from riskfit.tables.roles import in_years, positions

# Periods × draws of a wandering level that are stored. A longer series predicts from fewer draws.
_MOST_TRACED = 2_000_000


def _inputs(model: ChangeModel) -> list[Input]:
    spec, times, sizes = model.spec, model.series.times, model.series.sizes
    first, last = (str(end) if times.dtype == pl.Date else end for end in (times[0], times[-1]))
    inputs = [Input(name=spec.time, type=type_of(times), minimum=first, maximum=last)]
    if name := spec.trials or spec.exposure:
        inputs.append(
            Input(
                name=name,
                type="integer" if spec.trials else "number",
                minimum=sizes.min(),
                maximum=sizes.max(),
            )
        )
    return inputs


def _resolve(task: Task[ChangePointSpec]) -> Resolved[ChangePointSpec]:
    model = build_model(task.table, task.spec)
    return Resolved(model.spec, names_known_beforehand(model), _inputs(model), model.series.findings)


def _dispersion_names(model: ChangeModel) -> list[str]:
    return [extra.name for extra in model.family.extras]


def _step_names(changes: int) -> list[str]:
    counts = {"change": changes, "rate": changes + 1, "ratio": changes}
    return [f"{name}[{number + 1}]" for name, count in counts.items() for number in range(count)]


def names_known_beforehand(model: ChangeModel) -> list[str]:
    """Lists the parameters known before the fit. With `auto`, the rest depend on the changes found."""
    steps = [] if model.spec.changes == "auto" else _step_names(model.most_changes)
    return steps + _dispersion_names(model)


def named_draws(model: ChangeModel, weighing: Weighing, paths: Paths) -> dict[str, Floats]:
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


def fit_changes(model: ChangeModel, sampler: Sampler, progress: Progress) -> Result:
    started, rng, count = process_time(), np.random.default_rng(sampler.seed), sampler.chains * sampler.draws
    weighing = weigh(model, lambda: progress("weighing", 0.1))
    # The summary describes one explanation, and predictions average over them all.
    mixtures = (
        [weighing.reported] if model.spec.changes != "auto" else [weighing.reported, weighing.posterior]
    )
    picks = np.concatenate([rng.choice(shares.size, count, p=shares.ravel()) for shares in mixtures])
    kept = min(count, _MOST_TRACED // model.series.periods) if model.spec.wander else count
    paths, locations = draw_paths(model, weighing, picks, kept, rng, lambda: progress("sampling", 0.6))
    stored = replace(paths[-kept:], wander=paths.wander)
    timings = {"sampling_cpu_s": process_time() - started}

    progress("summarising", 0.95)
    named = named_draws(model, weighing, paths[:count])
    draws = Draws(tuple(named), np.array(list(named.values())).reshape(-1, sampler.chains, sampler.draws))
    lone = lone_periods(model, locations)
    quality, findings = convergence(draws), change_findings(model, weighing, paths[:count], stored, lone)
    # Independent draws have nothing to converge to, and a stray R-hat among few of them means nothing.
    diagnostics = diagnose(draws, quality).model_copy(update={"converged": True, "findings": findings})
    classes = {name: name.partition("[")[0] for name in named}
    times = model.series.times.to_list()
    documents = {
        "diagnostics": diagnostics,
        "changes": StoredChanges(
            weights=weights(model, weighing, lone),
            times=times,
            locations=locations.tolist(),
            cycles=model.cycles,
        ),
        "spec": model.spec,
    }
    frames = {"draws": draws.to_frame(), "paths": stored.to_frame()}
    summary = summarise(draws, classes, quality, model.series.periods, findings)
    dumped = {name: record.model_dump(mode="json") for name, record in documents.items()}
    return Result(dumped | {"summary": summary}, frames, timings)


def _run(task: Task[ChangePointSpec]) -> Result:
    return fit_changes(build_model(task.table, task.spec), task.sampler, task.progress)


def _outcomes(job: Parent) -> Outcomes:
    series = read_series(job.table(), spec := ChangePointSpec.model_validate(job.model))
    periods = series.times.cast(pl.String).to_numpy()
    return Outcomes(
        spec.count, np.arange(1, series.periods + 1), series.counts.astype(np.int64), {"period": periods}
    )


CHANGE_POINT = Kind(
    name="change_point",
    spec=ChangePointSpec,
    resolve=_resolve,
    run=_run,
    routes=("changes", "summary", "diagnostics", "draws", "predictions"),
    plots=PLOTS,
    report=changes_report,
    outcomes=_outcomes,
    prediction=PredictionMethod(Predictions, predict, predictions_report),
)
KINDS = (CHANGE_POINT,)

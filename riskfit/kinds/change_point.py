"""When a rate changed."""

import polars as pl

from riskfit.analyses.change_points.model import Model, build_model
from riskfit.analyses.change_points.parameters import names_known_beforehand
from riskfit.analyses.change_points.prediction import predict
from riskfit.analyses.change_points.result import fit_changes
from riskfit.analyses.change_points.spec import ChangePointSpec
from riskfit.analyses.regression.predictions.records import Predictions
from riskfit.expressions.values import type_of
from riskfit.jobs import Input, Kind, Resolved, Result, Task


def _inputs(model: Model) -> list[Input]:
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


def _run(task: Task[ChangePointSpec]) -> Result:
    return fit_changes(build_model(task.table, task.spec), task.sampler, task.progress)


KIND = Kind(
    name="change_point",
    spec=ChangePointSpec,
    resolve=_resolve,
    run=_run,
    links=("changes", "summary", "diagnostics", "draws", "predictions", "plots", "report"),
    predict=predict,
    prediction=Predictions,
)

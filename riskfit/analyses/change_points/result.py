"""A change-point job from start to finish."""

from time import process_time

import numpy as np

from riskfit.analyses.change_points.changes import CountProbability, StoredChanges, Weights
from riskfit.analyses.change_points.checks import check
from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.parameters import named_draws
from riskfit.analyses.change_points.paths import draw_paths
from riskfit.analyses.change_points.weighing import CLEAR_TREND, Weighing, weigh
from riskfit.draws import Draws
from riskfit.jobs import Progress, Result, Sampler
from riskfit.posterior.convergence import convergence
from riskfit.posterior.diagnostics import diagnose
from riskfit.posterior.summary import summarise
from riskfit.wording import chance


def _verdict(model: Model, weighing: Weighing) -> str:
    counts, number = weighing.count_probabilities, weighing.changes
    changes = f"{number} {'change' if number == 1 else 'changes'}"
    trend, any_change = chance(weighing.trend_probability), chance(1 - counts[0])
    if model.spec.changes != "auto":
        return f"The estimates assume {changes}, as asked. Against that, a trend's probability is {trend}."
    if weighing.explanation == "changes":
        return (
            f"The rate changed abruptly (probability {any_change}). "
            f"The estimates are for {changes}, the most likely number ({chance(counts[number])})."
        )
    chances = (
        f"the probability of a constant rate is {chance(weighing.constant_probability)}, "
        f"of a steady trend {trend} and of abrupt changes {any_change}"
    )
    if weighing.explanation == "constant":
        if weighing.constant_probability < 0.5:
            return f"The data do not settle whether the rate changed: {chances}."
        return f"The data do not show a change: {chances}."
    if weighing.trend_probability < CLEAR_TREND:
        return f"The rate seems to have moved, but the data do not settle how: {chances}."
    return f"The rate follows a steady trend: {chances}."


def _weights(model: Model, weighing: Weighing) -> Weights:
    return Weights(
        explanation=weighing.explanation,
        verdict=_verdict(model, weighing),
        counts=[
            CountProbability(changes=changes, probability=probability)
            for changes, probability in enumerate(weighing.count_probabilities)
            if model.spec.changes in ("auto", changes)
        ],
        trend_probability=weighing.trend_probability,
    )


def fit_changes(model: Model, sampler: Sampler, progress: Progress) -> Result:
    started, rng, count = process_time(), np.random.default_rng(sampler.seed), sampler.chains * sampler.draws
    weighing = weigh(model, lambda: progress("weighing", 0.1))
    # The summary describes one explanation, and predictions average over them all.
    mixtures = (
        [weighing.reported] if model.spec.changes != "auto" else [weighing.reported, weighing.posterior]
    )
    explanations = np.concatenate([rng.choice(len(shares), count, p=shares) for shares in mixtures])
    paths, locations = draw_paths(model, weighing, explanations, rng, lambda: progress("sampling", 0.6))
    timings = {"sampling_cpu_s": process_time() - started}

    progress("summarising", 0.95)
    named = named_draws(model, weighing, paths[:count])
    draws = Draws(tuple(named), np.array(list(named.values())).reshape(-1, sampler.chains, sampler.draws))
    quality, findings = convergence(draws), check(model, weighing, paths[:count])
    # Independent draws have nothing to converge to, and a stray R-hat among few of them means nothing.
    diagnostics = diagnose(draws, quality).model_copy(update={"converged": True, "findings": findings})
    classes = {name: name.partition("[")[0] for name in named}
    times = model.series.times.to_list()
    documents = {
        "summary": summarise(draws, classes, quality, model.series.periods, findings),
        "diagnostics": diagnostics,
        "changes": StoredChanges(
            weights=_weights(model, weighing), times=times, locations=locations.tolist()
        ),
        "spec": model.spec,
    }
    frames = {"draws": draws.to_frame(), "paths": paths[-count:].to_frame()}
    return Result(
        {name: record.model_dump(mode="json") for name, record in documents.items()}, frames, timings
    )

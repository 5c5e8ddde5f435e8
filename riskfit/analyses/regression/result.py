"""All that a regression job stores, from its design and its draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.misfit import misfit_findings, prior_findings
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.analyses.regression.loo import fingerprint, prepared_loo
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.engine.cores import cores
from riskfit.engine.fit import Sampled
from riskfit.findings import Finding
from riskfit.jobs import Keep, Progress, Result, keep_later
from riskfit.model.build import Built
from riskfit.model.survey import without_covered
from riskfit.posterior.chunks import meanwhile, reporting
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.imputations import Imputations
from riskfit.posterior.loo import Loo, clusters_in, loo_result
from riskfit.posterior.summary import summarise
from riskfit.timing import Stopwatch

# The share of the job that is done when sampling ends, when LOO does, and when the summary does.
_SAMPLED, _LEFT_OUT, _SUMMARISED = 0.9, 0.97, 0.99
# Fewer draws than this do not repay the thread that would store them beside the checks.
_EARLY_BYTES = 2**20

_PRIOR_ONLY = Finding(
    code="prior_only",
    severity="info",
    detail="These draws come from the priors alone. The response was ignored.",
    advice="Use them to judge the priors, and fit again without `prior_only` to learn from the data.",
)


@dataclass(frozen=True)
class Fit:
    """A sampled regression. Where it has imputations, `built` holds the first one's rows."""

    built: Built
    sampled: Sampled
    convergence: Convergence
    pointwise: pl.DataFrame | None = None  # its scores, where leaving single rows out will not do
    extra: Result = field(default_factory=lambda: Result({}))  # what else it stores
    imputations: Imputations | None = None
    owed: Floats | None = None  # the share of each parameter's interval that is owed to the gaps
    # Each row's log density given only its known values. NaN where all are known.
    densities: Floats | None = None


def _drawn(sampled: Sampled) -> Result:
    stats = sampled.sample_stats
    statistics = Draws(tuple(stats), np.stack([*stats.values()], dtype=float))
    return Result({}, {"draws": sampled.draws.to_frame(), "sample_stats": statistics.to_frame()})


def _described(
    built: Built, sampled: Sampled, convergence: Convergence, threads: int = 1, owed: Floats | None = None
) -> Result:
    """The summary, as yet without findings."""
    classes, rows = built.design.layout.classes(), len(built.observations.rows)
    return Result({"summary": summarise(sampled.draws, classes, convergence, rows, (), threads, owed)})


def _diagnosed(
    described: Result, sampled: Sampled, convergence: Convergence, findings: Sequence[Finding]
) -> Result:
    divergences = int(sampled.sample_stats["diverging"].sum())
    diagnostics = diagnose(sampled.draws, convergence, findings, divergences, sampled.retries)
    document = diagnostics.model_dump(mode="json")
    summary = described.document("summary") | {"findings": document["findings"]}
    documents = {"summary": summary, "diagnostics": document}
    return Result(documents, timings=sampled.timings, failure=failure(diagnostics))


def sampling_result(
    built: Built, sampled: Sampled, convergence: Convergence, findings: Sequence[Finding]
) -> Result:
    """Returns what every fit by the engine stores: its draws, their summary and their diagnostics."""
    return _drawn(sampled) | _diagnosed(
        _described(built, sampled, convergence), sampled, convergence, findings
    )


def _scorer(fit: Fit) -> Callable[[int], pl.DataFrame]:
    """Comes before the checks. Beside them it would wait for the interpreter, and leave a core idle."""
    if (given := fit.pointwise) is not None:
        return lambda threads: given
    return prepared_loo(fit.built.design.layout, fit.built.observations, fit.sampled.draws)


def _scores(fit: Fit, pointwise: pl.DataFrame) -> Result:
    design, observations, extra = fit.built.design, fit.built.observations, Result({})
    if fit.densities is not None:
        # The imputed values were drawn to suit the outcome, so they must not help to predict it.
        seen = (pointwise["elpd"] + pointwise["p_loo"]).to_numpy()
        gain = np.nan_to_num(fit.densities - seen) * (pointwise["weight"].to_numpy() > 0)
        pointwise = pointwise.with_columns(elpd=pointwise["elpd"] + gain)
        extra = Result({}, {"unseen": pl.DataFrame({"gain": gain})})
    return loo_result(pointwise, fingerprint(design, observations, clusters_in(pointwise))) | extra


def _checked(fit: Fit, table: pl.DataFrame) -> tuple[CheckedModel, Draws]:
    """The checks look at one imputation with its own draws, and at as many rows as a survey is worth."""
    design, observations, draws = fit.built.design, fit.built.observations, fit.sampled.draws
    if weighing := weighing_of(fit.extra):
        observations = weighing.for_checks(observations)
    if not fit.imputations:
        return CheckedModel(design, table, observations, training=fit.built.training), draws
    own = fit.imputations.of_draw == 0
    values = np.concatenate([part.reshape(len(part), 1, -1)[:, :, own] for part in draws.parts], dtype=float)
    model = CheckedModel(design, fit.imputations.completed(table), observations, given=table)
    return model, Draws(draws.names, values)


def regression_result(
    fit: Fit, table: pl.DataFrame, seed: int, progress: Progress, keep: Keep = keep_later
) -> Result:
    """Scores, checks and summarises a fit. It takes cores of its own, so the caller must hold none."""
    built, sampled = fit.built, fit.sampled
    design, draws, drawn = built.design, sampled.draws, _drawn(sampled)
    if sum(part.nbytes for part in draws.parts) > _EARLY_BYTES:
        keep({"draws": drawn.frame("draws")})
    divergences = int(sampled.sample_stats["diverging"].sum())
    convergence = fit.convergence.with_constants_stuck()
    loo, stopwatch = Result({}), Stopwatch()
    (model, checked), suspicions = _checked(fit, table), list[Finding]()
    # These show in the diagnostics, the summary and every answer.
    findings = [*built.findings, *([_PRIOR_ONLY] if design.spec.prior_only else [])]

    def describe(threads: int) -> Result:
        with stopwatch.stage("summary_s"), reporting(progress, "summary", _LEFT_OUT, _SUMMARISED):
            return _described(built, sampled, convergence, threads, fit.owed)

    with cores() as threads:
        if convergence.is_usable(divergences / draws.count) and not design.spec.prior_only:
            with stopwatch.stage("loo_s"):
                score = _scorer(fit)
            # The checks keep only one core busy, so they run beside the rest. `checks_s` is what they add.
            with meanwhile(lambda: misfit_findings(model, checked, seed)) as checks:
                with stopwatch.stage("loo_s"), reporting(progress, "loo", _SAMPLED, _LEFT_OUT):
                    loo = _scores(fit, score(threads))
                described = describe(threads)
                with stopwatch.stage("checks_s"), reporting(progress, "checks", _SUMMARISED, 1):
                    faults, suspicions = (without_covered(design.spec.survey, each) for each in checks())
            # A doubtful score does no harm to the estimates.
            of_score = Loo.model_validate(loo.document("loo")).findings
            findings += [*faults, *(each.model_copy(update={"severity": "info"}) for each in of_score)]
        else:
            findings += prior_findings(model, draws, seed) if design.spec.prior_only else []
            described = describe(threads)

    result = _diagnosed(described, sampled, convergence, findings)
    documents = {
        "design": design.model_dump(mode="json"),
        "suspicions": [each.model_dump(mode="json") for each in suspicions],
    }
    imputed = fit.imputations.result() if fit.imputations else Result({})
    return drawn | result | loo | fit.extra | imputed | Result(documents, timings=stopwatch.seconds)

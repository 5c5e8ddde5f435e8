"""How well a model predicts each observation when that one is left out."""

import hashlib
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Floats, Ints
from riskfit.findings import Finding
from riskfit.jobs import Result, Stored
from riskfit.posterior.psis import HIGH_K
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record, finite


class Fingerprint(Record):
    """Digests of values, not of names: the same data uploaded twice gives the same fingerprint."""

    rows: str
    # The event, or the order of the levels, is in the response's coding.
    response: str
    weights: str
    measure: Literal["mass", "density"]
    # None where the family has none. Such a model of the counts can meet one that knows their trials.
    trials: str | None
    # A digest of each row's fold. None where rows were left out singly.
    folds: str | None = None
    # Whether effects over time let a left-out row be predicted from the periods after it.
    sees_future: bool = False
    design: str | None = None  # a digest of a survey's clusters
    shift: str | None = None  # the spec's `missing_shift`, if any
    can_cross_validate: bool = True  # which a caller's own program cannot


def digest(values: Floats | Ints) -> str:
    # Adding zero makes -0.0 and 0.0 alike.
    return hashlib.sha256(np.asarray(values + 0.0, dtype="<f8").data).hexdigest()


RELIABLE_HIGH_K_SHARE = 0.01


class Loo(Record):
    elpd: float | None = Field(description="The expected log predictive density. Higher is better.")
    se: float | None = Field(description="The standard error of `elpd`.")
    p_loo: float | None = Field(description="The effective number of parameters.")
    observations: int = Field(description="Frequency weights counted; rows with no trials or exposure not.")
    high_k: int = Field(
        description=f"Observations whose Pareto k is above {HIGH_K}. A survey has a like test of its own."
    )
    reliable: bool = Field(description="False where `high_k` is too many to trust `elpd`.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


class LooRow(Record):
    """A row of the frame `pointwise`."""

    row: int = Field(description="Its number in the dataset, from 1.")
    elpd: float | None = Field(description="For each one of its observations.")
    p_loo: float | None = Field(description="Its part of the effective number of parameters.")
    pareto_k: float | None = Field(description="Null where none was needed or none could be estimated.")
    high_k: bool = Field(description="Whether its elpd is in doubt. False once the row has been repaired.")
    weight: int | float = Field(
        description="How many observations it stands for. A survey's weights are scaled to average 1."
    )
    cluster: int | None = Field(None, description="In a survey, the number of its cluster, from 1.")


def pointwise_frame(rows: Ints, figures: Floats, weights: Floats) -> pl.DataFrame:
    """Has the columns of LooRow. `rows` count from 0, and `figures` are those of `leave_one_out`."""
    elpd, p_loo, k = figures
    return pl.DataFrame(
        {
            "row": rows + 1,
            "elpd": elpd,
            "p_loo": p_loo,
            "pareto_k": np.where(np.isfinite(k), k, np.nan),
            "high_k": k > HIGH_K,
            "weight": weights.astype(np.int64),
        },
        nan_to_null=True,
    )


@np.errstate(all="ignore")
def total_and_se(values: Floats, weights: Floats, cluster: Ints | None = None) -> tuple[float, float]:
    """The sum over observations and its standard error, which is NaN for fewer than two.

    In a survey the units that vary by chance are its clusters. Its strata could only narrow the error.
    """
    count, total = weights.sum(), (weights * values).sum()
    deviations = values - total / count
    if cluster is None:
        squares = (weights * deviations**2).sum()
    else:
        squares = (np.bincount(cluster, weights * deviations) ** 2).sum()
        count = np.float64(np.count_nonzero(np.bincount(cluster, weights)))
    return float(total), float(np.sqrt(squares * count / (count - 1)))


def clusters_in(pointwise: pl.DataFrame) -> Ints | None:
    return pointwise["cluster"].to_numpy() if "cluster" in pointwise else None


def _unreliable(high_k: int, observations: int, is_survey: bool) -> Finding:
    out = "their clusters out" if is_survey else "them out"
    why = "" if is_survey else f" (Pareto k above {HIGH_K})"
    return Finding(
        code="high_pareto_k",
        severity="warning",
        detail=f"{high_k:,} of {observations:,} observations sway the fit so much that the effect of leaving "
        f"{out} could not be estimated{why}. The elpd is probably too favourable.",
        advice="Do not choose a model by this figure. Many such rows often mean that the data vary more than "
        "the family allows, or that groups have very few rows. Cross-validation gives a sound one.",
    )


def loo_result(pointwise: pl.DataFrame, fingerprint: Fingerprint) -> Result:
    """Returns what a job stores for `/loo` and comparisons. `pointwise` has the columns of LooRow."""
    weights = pointwise["weight"].to_numpy().astype(float)
    totals = (
        *total_and_se(pointwise["elpd"].to_numpy(), weights, clusters_in(pointwise)),
        (weights * pointwise["p_loo"].to_numpy()).sum(),
    )
    elpd, se, p_loo = map(finite, totals)
    observations, high_k = round(weights.sum()), round(weights[pointwise["high_k"].to_numpy()].sum())
    reliable = elpd is not None and high_k <= RELIABLE_HIGH_K_SHARE * observations
    findings = [] if reliable else [_unreliable(high_k, observations, "cluster" in pointwise)]
    loo = Loo(
        elpd=elpd,
        se=se,
        p_loo=p_loo,
        observations=observations,
        high_k=high_k,
        reliable=reliable,
        findings=findings,
    )
    documents = {"loo": loo.model_dump(mode="json"), "fingerprint": fingerprint.model_dump(mode="json")}
    return Result(documents, {"pointwise": pointwise})


def loo_with_findings(stored: Stored) -> Loo:
    """The score with the fit's list of findings. Raises KeyError where the job has no score."""
    loo = Loo.model_validate(stored.document("loo"))
    try:
        findings = fit_findings(stored)
    except KeyError:  # a cross-validation has only the score's own
        return loo
    codes = {each.code for each in findings}
    return loo.model_copy(
        update={"findings": findings + [each for each in loo.findings if each.code not in codes]}
    )

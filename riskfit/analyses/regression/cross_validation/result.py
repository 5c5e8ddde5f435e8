"""All that a cross-validation job stores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.regression.cross_validation.folds import Folds
from riskfit.analyses.regression.cross_validation.refits import Refitter
from riskfit.analyses.regression.cross_validation.scores import (
    HeldOutScores,
    UnconvergedFoldError,
    repair_loo,
    score_folds,
)
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.jobs import Failure, Result, Stored
from riskfit.posterior.loo import Fingerprint, loo_result
from riskfit.records import Record
from riskfit.wording import listed

# The standard error of a sum of fewer terms than this is itself little more than a guess.
_FEW_GROUPS = 10


class Work(Record):
    refits: int = Field(description="For the folds and the repairs together.")
    unconverged: int = Field(description="Refits that did not converge. Their rows stay unrepaired.")
    repaired: int = Field(description="Rows whose doubtful figure was replaced by a sound one.")
    unrepaired: int = Field(description="Rows whose figure is still in doubt.")
    mcse: float = Field(
        description="Roughly, the error in the elpd from the refits' having only so many draws."
    )


class FoldRow(Record):
    """A row of the frame `rows`."""

    row: int = Field(description="Its number in the dataset, from 1.")
    fold: int | None = Field(
        description="From 1. For a weighted row, the first fold that holds any of its observations."
    )
    elpd: float | None = Field(description="For each one of its observations.")
    repaired: bool = Field(description="Whether a doubtful figure was replaced by a sound one.")
    doubtful: bool = Field(description="Whether its figure is still in doubt.")


def _gain_of_unseen(parent: Stored) -> Floats | float:
    """Refits score the first imputation's rows. This turns that into a score given the known values alone."""
    try:
        return parent.frame("unseen")["gain"].to_numpy()
    except KeyError:
        return 0.0


def cross_validate(refitter: Refitter, folds: Folds | None, parent: Stored) -> Result:
    before, gain = parent.frame("pointwise"), _gain_of_unseen(parent)
    try:
        scores = (
            repair_loo(refitter, parent)
            if folds is None
            else score_folds(refitter, folds, before.with_columns(pl.col("elpd") - gain))
        )
    except UnconvergedFoldError as error:
        detail = (
            f"The refit without fold {error} did not converge, so it cannot be scored. Use more folds, "
            "so that each refit keeps more of the data, or fit the model with tighter priors."
        )
        return Result({}, failure=Failure(code="not_converged", detail=detail))

    scores = replace(scores, elpd=scores.elpd + gain * (scores.repaired | (folds is not None)))
    fingerprint = Fingerprint.model_validate(parent.document("fingerprint"))
    is_forward = folds is not None and folds.is_forward
    fingerprint = fingerprint.model_copy(
        update={"folds": folds and folds.digest(), "sees_future": fingerprint.sees_future and not is_forward}
    )
    result = loo_result(_pointwise(before, scores, folds), fingerprint)
    work = Work(
        refits=refitter.refits,
        unconverged=refitter.unconverged,
        repaired=int(scores.repaired.sum()),
        unrepaired=int(scores.doubtful.sum()),
        mcse=max(scores.variance, 0) ** 0.5,
    )
    findings = [*_unrepaired(work, result.document("loo")["reliable"]), *_fold_findings(refitter, folds)]
    rows = {
        "row": before["row"],
        "fold": pl.Series([None] * len(before), dtype=pl.Int64) if folds is None else folds.first + 1,
        "elpd": scores.elpd,
        "repaired": scores.repaired,
        "doubtful": scores.doubtful,
    }
    scored = pl.DataFrame(rows, nan_to_null=True).filter(pl.col("fold").fill_null(1) > 0)
    loo = result.document("loo") | {"findings": [finding.model_dump(mode="json") for finding in findings]}
    return replace(
        result,
        documents={**result.documents, "loo": loo, "work": work.model_dump(mode="json")},
        frames={**result.frames, "rows": scored},
        timings={"sampling_cpu_s": refitter.cpu_s},
    )


def _pointwise(before: pl.DataFrame, scores: HeldOutScores, folds: Folds | None) -> pl.DataFrame:
    """Makes a row for each unit of the standard errors, so a group that was left out whole has one."""
    is_kept = pl.Series(~scores.repaired & (folds is None))
    rows = before.with_columns(
        p_loo=pl.col("p_loo") + pl.col("elpd") - pl.Series(scores.elpd),
        elpd=scores.elpd,
        pareto_k=pl.when(is_kept).then("pareto_k"),
        high_k=scores.doubtful,
    )
    if folds is None or folds.group is None:
        return rows
    return (
        rows.with_columns(group=folds.group)
        .filter(folds.first >= 0)
        .group_by("group", maintain_order=True)
        .agg(
            pl.col("row").first(),
            (pl.col("elpd", "p_loo") * pl.col("weight")).sum(),
            pl.col("pareto_k").first(),
            pl.col("high_k").any(),
            (pl.col("weight").max() > 0).cast(pl.Int64),
        )
        .drop("group")
    )


def _unrepaired(work: Work, is_reliable: bool) -> Iterator[Finding]:
    if work.unrepaired:
        unconverged = f" {work.unconverged:,} of them did not converge." if work.unconverged else ""
        yield Finding(
            code="unrepaired_rows",
            severity="info" if is_reliable else "warning",
            detail=f"The figures of {work.unrepaired:,} rows are still in doubt after {work.refits:,} refits."
            + unconverged,
            advice="Raise `max_refits` or, where refits did not converge, tighten the priors. Many such rows "
            "often mean that the data vary more than the family allows.",
        )


def _fold_findings(refitter: Refitter, folds: Folds | None) -> Iterator[Finding]:
    if folds is None:
        return
    if folds.group is not None and (groups := len(np.unique(folds.group[folds.first >= 0]))) < _FEW_GROUPS:
        units = "periods" if folds.is_forward else "groups"
        yield Finding(
            code="few_groups",
            severity="warning",
            detail=f"The standard error rests on only {groups} {units}, and may well be too small.",
            advice="Trust only a lead that is many standard errors wide.",
        )
    unseen: dict[str, None] = {}
    for predictor, columns in zip(
        refitter.layout.predictors, refitter.observations.matrices.predictors, strict=True
    ):
        used = (columns.population != 0).T
        for fold in range(folds.count):
            lacking = (used @ folds.training(fold) == 0) & (used @ folds.held_out(fold) > 0)
            unseen |= {predictor.coefficients[at].name: None for at in np.flatnonzero(lacking)}
    if unseen:
        yield Finding(
            code="predicted_from_prior",
            severity="warning",
            detail=f"All the rows that bear on {listed(unseen)} were left out at once, so they were "
            "predicted from those coefficients' priors, and the score depends on how wide the priors are.",
            advice="To predict new levels of a factor, make it a group, as in (1 | site).",
        )

"""The learning curve of an active-learning replay: where it is measured, and what is reported of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import Field
from scipy.special import stdtrit

from riskfit.analyses.classifiers.checks import CheckedTable, check
from riskfit.analyses.classifiers.evaluation import Limits
from riskfit.analyses.classifiers.spec import ActiveLearningSpec, Algorithm, Strategy
from riskfit.analyses.classifiers.splits import Split, split_rows
from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.records import Record


@dataclass(frozen=True)
class ReplayPlan:
    # For the classifier that is kept. It is split as for a classifier job with the same seed.
    prepared: CheckedTable
    splits: list[Split]  # one for each repeat
    pool_rows: int  # of the smallest pool, since splits by group differ in size
    counts: list[int]


def plan_replay(table: pl.DataFrame, spec: ActiveLearningSpec, seed: int) -> ReplayPlan:
    seeds = np.random.default_rng(seed).integers(2**53, size=spec.repeats).tolist()
    prepared = check(table, spec, seed)
    splits = [split_rows(prepared.data, spec, each) for each in seeds]
    pool_rows = min(len(split.training) for split in splits)
    first = max(round(spec.initial_share * pool_rows), len(prepared.data.classes))
    last = round(spec.final_share * pool_rows)
    if last <= first:
        raise InputError(
            "nothing_to_label",
            f"The replay would start with {first:,} labels and end with {last:,}. Raise `final_share` or "
            "lower `initial_share`.",
            "/final_share",
        )
    counts = np.unique(np.linspace(first, last, spec.rounds + 1).round().astype(int))
    return ReplayPlan(prepared, splits, pool_rows, counts.tolist())


class Average(Limits):
    """The mean over repeats, their SD, and a 95% t interval for that mean on this table."""

    mean: float = Field(description="Over the repeats.")
    sd: float = Field(description="Between the repeats.")


class Averages(Record):
    macro_f1: Average = Field(description="The classes' mean F1, each class counting alike.")
    roc_auc: Average = Field(description="The mean over classes, each against the rest.")
    accuracy: Average = Field(description="The share of rows given the right label.")


METRICS = tuple(Averages.model_fields)


class LearningPoint(Record):
    labels: int = Field(description="How many rows had been labelled.")
    share: float = Field(description="Their share of the pool.")
    active: Averages = Field(description="With rows chosen by the strategy.")
    random: Averages = Field(description="With rows chosen at random.")
    gain: Averages = Field(description="Active minus random, paired by repeat.")


class LearningCurve(Record):
    """Every score is of rows that were never in the pool."""

    strategy: Strategy = Field(description="How the active learner chose its rows.")
    algorithm: Algorithm = Field(description="The kind of model that both learners fitted.")
    repeats: int = Field(description="How often the replay was run, each time with its own seed.")
    pool_rows: int = Field(description="How many rows could be asked about.")
    data: list[LearningPoint] = Field(description="The scores as the labels grow in number.")
    gain: Averages = Field(description="Active minus random, averaged over the rounds.")
    all_labels: Averages = Field(description="With the whole pool labelled.")
    baseline: Averages = Field(description="Always choosing the commonest class.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _averages(scores: Floats, least: float = 0) -> Averages:
    """Averages an array of repeats × metrics over the repeats."""
    means, sds = scores.mean(axis=0), scores.std(axis=0, ddof=1)
    margins = stdtrit(len(scores) - 1, 0.975) * sds / np.sqrt(len(scores))
    return Averages(
        **{
            name: Average(mean=mean, sd=sd, lower=max(mean - margin, least), upper=min(mean + margin, 1))
            for name, mean, sd, margin in zip(METRICS, means, sds, margins, strict=True)
        }
    )


def _verdict(gain: Average, strategy: Strategy) -> Finding:
    detail = (
        f"Against labelling at random, asking by {strategy} changed macro F1 by {gain.mean:+.3f} on average "
        f"(95% interval {gain.lower:+.3f} to {gain.upper:+.3f})."
    )
    if gain.lower > 0:
        advice = "Use a classifier's `queries` to choose what to label next."
        return Finding(code="active_learning_helps", severity="info", detail=detail, advice=advice)
    advice = "No gain is shown on this data. Rows labelled at random also make a fair test set."
    return Finding(code="no_clear_gain", severity="info", detail=detail, advice=advice)


def learning_curve(
    spec: ActiveLearningSpec, plan: ReplayPlan, rounds: Floats, all_labels: Floats, majority: Floats
) -> LearningCurve:
    """`rounds` is repeats × counts × (active, random) × metrics; the others are repeats × metrics."""
    active, random = rounds[:, :, 0], rounds[:, :, 1]
    gains = active - random
    gain = _averages(gains[:, 1:].mean(axis=1), least=-1)
    return LearningCurve(
        strategy=spec.strategy,
        algorithm=spec.algorithm,
        repeats=spec.repeats,
        pool_rows=plan.pool_rows,
        data=[
            LearningPoint(
                labels=count,
                share=count / plan.pool_rows,
                active=_averages(active[:, step]),
                random=_averages(random[:, step]),
                gain=_averages(gains[:, step], least=-1),
            )
            for step, count in enumerate(plan.counts)
        ],
        gain=gain,
        all_labels=_averages(all_labels),
        baseline=_averages(majority),
        findings=[*plan.prepared.findings, _verdict(gain.macro_f1, spec.strategy)],
    )

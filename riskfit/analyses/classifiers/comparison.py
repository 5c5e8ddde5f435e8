"""Classifiers side by side on the rows that all of them held out, with the doubt in each difference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from riskfit.analyses.classifiers.calibration import decide
from riskfit.analyses.classifiers.checks import FEW
from riskfit.analyses.classifiers.classifier import held_out_rows, load_classifier, require_classifier
from riskfit.analyses.classifiers.clusters import standard_error
from riskfit.analyses.classifiers.encoding import as_labels
from riskfit.analyses.classifiers.evaluation import Limits
from riskfit.analyses.classifiers.labelled_table import class_codes
from riskfit.analyses.classifiers.metrics import (
    Classification,
    class_scores,
    overall_scores,
    row_losses,
    unweighted_scores,
)
from riskfit.analyses.classifiers.predictions import class_probabilities
from riskfit.analyses.classifiers.scoring import resampled_weights
from riskfit.analyses.classifiers.spec import CLASSIFYING
from riskfit.arrays import Floats, Ints, numbered
from riskfit.charts import chart as c
from riskfit.charts.figures import fixed
from riskfit.charts.intervals import Span, interval_panel
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.posterior.comparison import CLEAR_LEAD, Compared, Comparison, stacking_weights
from riskfit.records import Record
from riskfit.wording import capitalised

# A caller is waiting, so a comparison of more rows × classifiers than this uses a sample of the rows.
MOST_ROWS = 60_000
_NAMES = {"log_loss": "log loss", "roc_auc": "ROC AUC", "macro_f1": "macro F1", "accuracy": "accuracy"}
_THESE_FITS = Finding(
    code="these_fits_only",
    severity="info",
    detail="The intervals cover the luck of the held-out rows, and not that of training.",
    advice="Before preferring one algorithm or set of features in general, compare again with other seeds.",
)


class PairedScore(Limits):
    """The limits are those of `difference`."""

    score: float = Field(description="This classifier's own.")
    difference: float = Field(description="Its score minus that of the first in `data`, on the same rows.")


class PairedScores(Record):
    log_loss: PairedScore = Field(description="How good its probabilities are. Lower is better.")
    roc_auc: PairedScore = Field(description="How well it ranks the rows.")
    macro_f1: PairedScore = Field(description="How good its labels are, each class counting alike.")
    accuracy: PairedScore = Field(description="The share of rows given the right label.")


class ComparedClassifier(Compared):
    scores: PairedScores = Field(description="Each with its difference from the first classifier's.")


class ClassifierComparison(Comparison):
    """`elpd` is the sum over the held-out rows of the log probability of the true class."""

    data: list[ComparedClassifier] = Field(description="The lowest log loss first.")  # type: ignore[assignment]
    rows: int = Field(description="How many held-out rows were scored.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@dataclass(frozen=True)
class _Scored:
    job: str
    predicted: Classification
    elpd: Floats  # of each row
    faults: list[Finding]


def _shared_rows(jobs: Sequence[Parent]) -> tuple[Ints, Ints, Ints]:
    """Returns the rows that every job held out, their classes' codes, and their coarsest clusters."""
    first, outcomes, clusterings = jobs[0], [], []
    for job in jobs:
        rows, clusters = held_out_rows(job.results)
        outcomes.append(as_labels(job.table().get_column(job.model["target"])))
        clusterings.append(numbered(clusters))
        if not outcomes[-1].equals(outcomes[0]):
            reason = "their targets differ in rows or in values. Fit both to the same target of one table"
        elif not np.array_equal(rows, held_out_rows(first.results)[0]):
            reason = (
                "they held out different rows, so each has seen some of the other's. Give both the same "
                f"`test_share`, `split_by` and seed: that of {first.id} is {first.sampler.seed}. If their "
                "features differ, also set `clusters` in both, to the same columns or to 'none'"
            )
        else:
            continue
        detail = f"{first.id} and {job.id} cannot be compared: {reason}."
        raise InputError("different_observations", detail, "/jobs")
    labels = numbered(outcomes[0].gather(rows).rank("dense").to_numpy().astype(np.int64))
    return rows, labels, min(clusterings, key=np.max)


def _sample(labels: Ints, clusters: Ints, most: int) -> Ints:
    """Picks about `most` rows in whole clusters, and one row of any class that those lack."""
    if len(labels) <= most:
        return np.arange(len(labels))
    turns = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters]
    order = np.argsort(turns, kind="stable")
    return np.union1d(order[:most], order[np.unique(labels[order], return_index=True)[1]])


def _scored(job: Parent, rows: Ints) -> _Scored:
    classifier = load_classifier(job.results)
    recipe, table = classifier.recipe, job.table()[rows]
    labels = class_codes(table.get_column(recipe.target), recipe.classes)
    probabilities = class_probabilities(classifier, table)
    chosen = decide(probabilities, np.array(recipe.decision_weights))
    faults = [
        each.model_copy(update={"detail": f"{job.id}: {each.detail}"})
        for each in recipe.findings
        if each.severity != "info"
    ]
    predicted = Classification.of(labels, chosen, probabilities)
    return _Scored(job.id, predicted, -row_losses(probabilities, labels), faults)


def paired_scores(classifications: Sequence[Classification], clusters: Ints) -> list[PairedScores]:
    """Sets each against the first. All share the bootstrap's weights, so luck that they share cancels."""

    def figures(predicted: Classification, weights: Floats) -> list[float]:
        scores = overall_scores(predicted, weights, class_scores(predicted, weights, 1))
        return [scores[name] for name in _NAMES]

    resampled = np.array(
        [[figures(each, weights) for each in classifications] for weights in resampled_weights(clusters, 0)]
    )
    variances = (resampled - resampled[:, :1]).var(axis=0, ddof=1)
    # A few disagreements that all go one way look certain, so one more is imagined each way, after
    # Agresti and Min (2005). A row moves macro F1 most in the rarest class.
    support, count = np.bincount(classifications[0].labels), clusters.max() + 1
    steps = {"accuracy": 1 / support.sum(), "macro_f1": 1 / (len(support) * support.min())}
    variances[1:] += [2 * steps.get(name, 0) ** 2 for name in _NAMES]
    degrees = max(count - 1, 1)
    margins = stdtrit(degrees, 0.975) * np.sqrt(variances * (count + 1) / degrees)
    own = [unweighted_scores(each) for each in classifications]
    return [
        PairedScores(
            **{
                name: PairedScore(score=scores[name], difference=gap, lower=gap - margin, upper=gap + margin)
                for name, margin in zip(_NAMES, row, strict=True)
                for gap in [scores[name] - own[0][name]]
            }
        )
        for scores, row in zip(own, margins, strict=True)
    ]


def _gap(score: PairedScore) -> str:
    return f"{fixed(score.difference, 3)} (95% interval {fixed(score.lower, 3)} to {fixed(score.upper, 3)})"


def _doubt(data: Sequence[ComparedClassifier], faults: Sequence[Finding], clusters: int) -> str | None:
    """Says why the first classifier cannot be named best."""
    leader, *rivals = data
    if grave := [each for each in faults if each.severity == "critical" or each.code == "no_skill"]:
        return f"The leader's scores cannot be relied on. {grave[0].detail}"
    if clusters < FEW:
        return f"Only {clusters} groups were held out, which is too few to tell classifiers apart."
    for rival in rivals:
        if rival.scores.log_loss.lower <= 0 or -rival.elpd_diff <= CLEAR_LEAD:
            return (
                f"The log loss of {rival.job} is above that of {leader.job} by "
                f"{_gap(rival.scores.log_loss)}, which is too little to go by. More rows would settle it; "
                "until then prefer the simpler one."
            )
    return None


def _verdict(data: Sequence[ComparedClassifier], doubt: str | None) -> str:
    leader, *rivals = data
    verdict = (
        f"No classifier is clearly best. {doubt}"
        if doubt
        else f"{leader.job} gives the best probabilities for the held-out rows: the log loss of the next, "
        f"{rivals[0].job}, is higher by {_gap(rivals[0].scores.log_loss)}."
    )
    exceptions = (
        f" The {_NAMES[name]} of {rival.job} is higher than that of {leader.job}, by {_gap(score)}."
        for rival in rivals
        for name, score in rival.scores
        if name != "log_loss" and score.lower > 0
    )
    return verdict + next(exceptions, "")


def compare_classifiers(jobs: Sequence[Parent]) -> ClassifierComparison:
    if other := next((job for job in jobs if job.model["kind"] not in CLASSIFYING), None):
        detail = f"{other.id} is a {other.model['kind']} job, and a classifier is compared only with others."
        raise InputError("different_observations", detail, "/jobs")
    for job in jobs:
        require_classifier(job.results)
    rows, labels, clusters = _shared_rows(jobs)
    some = _sample(labels, clusters, MOST_ROWS // len(jobs))
    entries = sorted((_scored(job, rows[some]) for job in jobs), key=lambda entry: -entry.elpd.sum())
    clusters, count = numbered(clusters[some]), len(some)
    weights = stacking_weights(np.stack([entry.elpd for entry in entries]), np.ones(count)).round(6)
    paired = paired_scores([entry.predicted for entry in entries], clusters)
    data = [
        ComparedClassifier(
            job=entry.job,
            elpd=entry.elpd.sum(),
            se=count * standard_error(entry.elpd, clusters),
            elpd_diff=entry.elpd.sum() - entries[0].elpd.sum(),
            se_diff=count * standard_error(entry.elpd - entries[0].elpd, clusters),
            weight=weight,
            high_k=0,
            reliable=all(each.severity != "critical" for each in entry.faults),
            scores=scores,
        )
        for entry, weight, scores in zip(entries, weights, paired, strict=True)
    ]
    findings = [*(each for entry in entries for each in entry.faults), _THESE_FITS]
    if count < len(rows):
        detail = f"The scores are of {count:,} of the {len(rows):,} held-out rows, picked at random."
        advice = "Compare fewer classifiers at a time to use more of them."
        findings.append(Finding(code="rows_sampled", severity="info", detail=detail, advice=advice))
    doubt = _doubt(data, entries[0].faults, clusters.max() + 1)
    best = None if doubt else data[0].job
    return ClassifierComparison(
        data=data, best=best, verdict=_verdict(data, doubt), rows=count, findings=findings
    )


def classifiers_chart(found: ClassifierComparison, labels: dict[str, str]) -> c.Chart:
    """Draws a panel for each score. `labels` maps job IDs to names."""
    panels = []
    for name, words in _NAMES.items():
        spans = [
            Span(
                f"{c.short(labels[each.job], 30)}: {score.score:.3f}",
                score.difference,
                score.lower,
                score.upper,
            )
            for each in found.data
            for score in [getattr(each.scores, name)]
        ]
        better = "lower" if name == "log_loss" else "higher"
        title = f"{capitalised(words)}: {better} is better"
        panels.append(interval_panel(title, spans, "Difference from the first", c.guide("x", 0)))
    notes = [
        f"Scores on the same {found.rows:,} held-out rows, and their differences with 95% intervals. An "
        "interval that crosses the dashed line shows no clear difference.",
        *(f"The scores of '{labels[each.job]}' rest on a leak." for each in found.data if not each.reliable),
    ]
    return c.chart("Classifiers compared", notes, c.grid(panels, 2))

"""Which of several models of the same observations predicts best, where that can be told."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from pydantic import Field

from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import InputError
from riskfit.jobs import Stored
from riskfit.posterior.loo import Fingerprint, Loo, clusters_in, total_and_se
from riskfit.records import Record

_LEAST_BARRIER = 1e-12


def stacking_weights(elpd: Floats, frequencies: Floats) -> Floats:
    """Stacks models × rows (Yao, Vehtari, Simpson and Gelman 2018). Equal models get equal weights.

    Maximises mean(log(w · density)) - sum(w), whose best w sums to one by itself, by Newton's method.
    A shrinking barrier, log(w) times a small number, keeps the weights positive.
    ArviZ's stacking takes no frequency weights, and underflows on very small densities.
    """
    # Only ratios within a row matter, and these do not underflow together.
    density = np.exp(elpd - elpd.max(axis=0))
    shares = frequencies / frequencies.sum()
    weights, barrier = np.full(len(elpd), 1 / len(elpd)), 0.1
    for _ in range(200):
        credit = weights[:, None] * density
        credit /= credit.sum(axis=0)
        curvature = (credit * shares) @ credit.T + barrier * np.eye(len(elpd))
        relative_step = np.linalg.solve(curvature, credit @ shares - weights + barrier)
        step = weights * relative_step / max(1, -relative_step.min() / 0.9)
        weights = weights + step
        if np.abs(relative_step).max() < 0.5:
            if barrier == _LEAST_BARRIER:
                break
            barrier = max(barrier / 5, _LEAST_BARRIER)
    return weights / weights.sum()


CLEAR_LEAD = 4
CLEAR_STANDARD_ERRORS = 2

_MISMATCHES = {
    "measure": "one gives probabilities of counts or levels and the other densities of measurements, which "
    "are on different scales. Compare families of one sort",
    "rows": "they used different rows, because their datasets differ or they dropped different rows for "
    "missing values. Fit both to one dataset that holds only the rows complete for both",
    "response": "their responses differ in column, values, transformation, event or order of levels. Fit "
    "both to the same response",
    "trials": "their numbers of trials differ. Give both the same trials()",
    "design": "their surveys' designs differ. Give both the same `survey`",
    "weights": "their frequency weights differ. Give both the same weights()",
    "shift": "they move the imputed values differently, and no data can tell which shift is right",
    "folds": "they left out different folds. Cross-validate both with the same folds and seed",
}


class Compared(Record):
    job: str = Field(description="The model's job.")
    elpd: float = Field(description="The expected log predictive density. Higher is better.")
    se: float | None = Field(description="The standard error of `elpd`.")
    elpd_diff: float = Field(description="Its elpd minus the highest.")
    se_diff: float | None = Field(description="From the row-by-row differences with the highest.")
    weight: float = Field(description="Its share in the mixture that predicts best. Not a probability.")
    high_k: int = Field(description="How many observations could not be left out reliably.")
    reliable: bool = Field(description="False where those are too many to trust `elpd`.")


class Comparison(Record):
    data: list[Compared] = Field(description="Each model's score.")
    best: str | None = Field(description="The job that clearly predicts best. Null where none does.")
    verdict: str = Field(description="The answer in plain words.")


@dataclass(frozen=True)
class Scored:
    """A job's score on each observation."""

    job: str
    loo: Loo
    fingerprint: Fingerprint
    elpd: Floats
    high_k: Bools
    weight: Floats
    cluster: Ints | None = None  # in a survey


def scored(job: str, stored: Stored) -> Scored:
    try:
        loo = Loo.model_validate(stored.document("loo"))
    except KeyError:
        detail = (
            f"{job} has no leave-one-out estimate. Compare regression fits that are not `prior_only`, or "
            "programs that work out `log_lik`."
        )
        raise InputError("no_loo", detail, "/jobs") from None
    if loo.elpd is None:
        detail = f"{job} gives some observation no chance at all, so its elpd is not finite. Leave it out."
        raise InputError("no_loo", detail, "/jobs")
    pointwise = stored.frame("pointwise")
    fingerprint = Fingerprint.model_validate(stored.document("fingerprint"))
    elpd, high_k, weight = (pointwise[name].to_numpy() for name in ("elpd", "high_k", "weight"))
    return Scored(job, loo, fingerprint, elpd, high_k, weight, clusters_in(pointwise))


def _require_same_observations(one: Scored, other: Scored) -> None:
    for part, reason in _MISMATCHES.items():
        digests = {getattr(one.fingerprint, part), getattr(other.fingerprint, part)}
        if len(digests - {None} if part == "trials" else digests) > 1:
            detail = f"{one.job} and {other.job} cannot be compared: {reason}."
            raise InputError("different_observations", detail, "/jobs")


def _is_clear(lead: float, se: float) -> bool:
    return lead > CLEAR_LEAD and lead > CLEAR_STANDARD_ERRORS * se


def lead_of(one: Scored, other: Scored, sound_rows_only: bool = False) -> tuple[float, float]:
    """Returns how far `one` is ahead, and the standard error. Its doubtful rows can be left out."""
    weights = np.maximum(one.weight, other.weight).astype(float)
    return total_and_se(one.elpd - other.elpd, weights * ~(one.high_k & sound_rows_only), one.cluster)


def clearly_leads(one: Scored, other: Scored, sound_rows_only: bool = False) -> bool:
    return _is_clear(*lead_of(one, other, sound_rows_only))


def _doubt(leader: Scored, rivals: Sequence[Scored]) -> str | None:
    """Says why the leader cannot be named best, and what would settle it."""
    repair = 'Cross-validation with `folds: "loo"`, or by K folds, of each job would settle it.'
    over_time = "Cross-validation of each job with `time` would settle it."
    if not all(each.fingerprint.can_cross_validate for each in (leader, *rivals)):
        repair = (
            "Fitting each to part of the rows, and comparing its predictions for the rest, would settle it."
        )
        over_time = "Fitting each to the earlier periods, and predicting the later ones, would settle it."
    fault = "too much sway on the fit" if leader.fingerprint.design else "a high Pareto k"
    if leader.fingerprint.sees_future:
        return (
            f"{leader.job} has the highest score, but it has effects over time, so each left-out row was "
            f"predicted from later periods too, which flatters it. {over_time}"
        )
    if not leader.loo.reliable:
        return (
            f"{leader.job} has the highest score, but that cannot be trusted: {leader.loo.high_k:,} of its "
            f"{leader.loo.observations:,} observations have {fault}. {repair}"
        )
    for rival in rivals:
        lead, se = lead_of(leader, rival)
        if not _is_clear(lead, se):
            return (
                f"{leader.job} leads {rival.job} by {lead:,.1f} with a standard error of {se:,.1f}, and a "
                f"clear lead is over {CLEAR_LEAD} and over {CLEAR_STANDARD_ERRORS} standard errors. More "
                "data would settle it; until then prefer the simpler model."
            )
    for rival in rivals:
        if not clearly_leads(leader, rival, sound_rows_only=True):
            return (
                f"The lead of {leader.job} over {rival.job} rests on its {leader.loo.high_k:,} observations "
                f"with {fault}, and is not clear without them. {repair}"
            )
    return None


def require_several(jobs: Sized) -> None:
    if len(jobs) < 2:
        detail = "Name at least two different jobs, as in jobs=A,B."
        raise InputError("invalid_comparison", detail, "/jobs")


def compare(jobs: Mapping[str, Stored]) -> Comparison:
    """Takes any jobs that store a `loo_result`, by ID."""
    require_several(jobs)
    return compare_scores([scored(*item) for item in jobs.items()])


def compare_scores(scores: Sequence[Scored]) -> Comparison:
    entries = sorted(scores, key=lambda entry: -(entry.loo.elpd or 0))
    for pair in combinations(entries, 2):
        _require_same_observations(*pair)
    leader, *rivals = entries
    # A row with no exposure is an observation only to the models that have no offset.
    weights = np.max([entry.weight for entry in entries], axis=0).astype(float)
    stacked = stacking_weights(np.stack([entry.elpd for entry in entries]), weights).round(6)

    data = []
    for entry, weight in zip(entries, stacked, strict=True):
        difference, se = total_and_se(entry.elpd - leader.elpd, weights, leader.cluster)
        own = entry.loo.model_dump(include={"elpd", "se", "high_k", "reliable"})
        data.append(Compared(job=entry.job, elpd_diff=min(difference, 0), se_diff=se, weight=weight, **own))
    if not rivals:
        return Comparison(data=data, best=None, verdict=f"{leader.job} has no rival.")
    if doubt := _doubt(leader, rivals):
        return Comparison(data=data, best=None, verdict=f"No model is clearly best. {doubt}")
    verdict = (
        f"{leader.job} predicts new observations best: it leads the next, {data[1].job}, by "
        f"{-data[1].elpd_diff:,.1f} with a standard error of {data[1].se_diff:,.1f}."
    )
    return Comparison(data=data, best=leader.job, verdict=verdict)

"""Chooses the simplest sound model that no other clearly beats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from riskfit.analyses.study.fits import DESIGN_FAULTS, Children, ScoredFit, score_of
from riskfit.posterior.comparison import clearly_leads, lead_of

Method = Literal["loo", "k_fold", "forward", "blocks"]

FOLDS, _FORWARD_FOLDS = 10, 3
_FEW_ROWS = 1000
# Past this many doubtful rows, a refit for each costs more than a refit for each fold of every contender.
_REFITS_PER_CONTENDER = 2 * FOLDS


@dataclass(frozen=True)
class Choice:
    chosen: ScoredFit
    compared: list[ScoredFit]  # the contenders, on the scores that decided it
    method: Method
    is_sound: bool


def _replaces(later: ScoredFit, earlier: ScoredFit, codes: set[str]) -> bool:
    """Whether `later`, which descends from these findings of `earlier`, takes that model's place."""
    if codes & DESIGN_FAULTS:
        return True
    # An overdispersed Poisson gives the means back too, but with intervals that are worthless.
    if earlier.reproduces_means and not later.reproduces_means and "overdispersion" not in earlier.codes:
        return False
    is_better = lead_of(later.score, earlier.score)[0] > 0
    return is_better or (not codes <= later.codes and not clearly_leads(earlier.score, later.score))


def current(fits: Sequence[ScoredFit]) -> list[ScoredFit]:
    """Returns the fits that keep the group structure and that no remedy has replaced."""
    by_job, replaced = {fit.job.id: fit for fit in fits}, set[str]()
    for fit in fits:
        step = fit
        while earlier := by_job.get(step.candidate.parent or ""):
            if _replaces(fit, earlier, set(step.candidate.cures[len(earlier.candidate.cures) :])):
                replaced.add(earlier.job.id)
            step = earlier
    # Rows of one group are alike whatever the scores say, so a model without it is too sure.
    pooling = min(fit.candidate.structure.pooling for fit in fits)
    kept = [fit for fit in fits if fit.candidate.structure.pooling == pooling and fit.job.id not in replaced]
    most = max(len(DESIGN_FAULTS.intersection(fit.candidate.cures)) for fit in kept)
    return [fit for fit in kept if len(DESIGN_FAULTS.intersection(fit.candidate.cures)) == most]


def contenders(fits: Sequence[ScoredFit]) -> list[ScoredFit]:
    """The current models that give back the data's means, where any does."""
    kept = current(fits)
    return [fit for fit in kept if fit.reproduces_means and "overdispersion" not in fit.codes] or kept


def _better_fits(fit: ScoredFit, fits: Sequence[ScoredFit], soundly: bool) -> list[ScoredFit]:
    """Returns the fits that clearly beat this one.

    An unreliable score tends to be too high, so `soundly` asks only that the rival's be reliable.
    """
    ahead = [rival for rival in fits if clearly_leads(rival.score, fit.score)]
    if not soundly:
        return ahead
    return [
        rival for rival in ahead if rival.score.loo.reliable and clearly_leads(rival.score, fit.score, True)
    ]


def unbeaten(fits: Sequence[ScoredFit], soundly: bool = False) -> list[ScoredFit]:
    """Returns the fits that none clearly beats, those with the fewest faults and then the simplest first.

    Faults come first because too narrow a family scores nearly as well, yet has intervals that are too short.
    So does a model that lacks a needed slope, and that counts next.
    """
    return sorted(
        (fit for fit in fits if not _better_fits(fit, fits, soundly)),
        key=lambda fit: (len(fit.faults), len(fit.missing_slopes), fit.parameters),
    )


def leader(fits: Sequence[ScoredFit]) -> ScoredFit:
    return max(fits, key=lambda fit: fit.score.loo.elpd or 0)


def doubted_fits(fits: Sequence[ScoredFit]) -> list[ScoredFit]:
    """Returns the fits with unreliable scores whose true score could change the choice."""
    contenders, chosen = unbeaten(fits, soundly=True), unbeaten(fits)[0]
    doubted = [chosen] if len(fits) > 1 and not chosen.score.loo.reliable else []
    if contenders[0] is not chosen:
        doubted.append(leader(_better_fits(contenders[0], fits, soundly=False)))
    return list({fit.job.id: fit for fit in doubted}.values())


def cross_validated(
    children: Children, fits: Sequence[ScoredFit], what: str, **options: Any
) -> list[ScoredFit | None]:
    models = [
        (f"{what} of {fit.candidate.label}", {"kind": "cross_validation", "parent": fit.job.id, **options})
        for fit in fits
    ]
    return [
        replace(fit, score=score, scored_by=job) if (score := score_of(fit.job.id, job)) else None
        for fit, job in zip(fits, children.run("cross-validating", models), strict=True)
    ]


def choose(children: Children, fits: Sequence[ScoredFit], time: str | None) -> Choice:
    """Chooses among the contenders, first cross-validating any doubtful score that could matter.

    Given a `time`, they are scored on later periods from earlier ones, since leaving out a row flatters them.
    """
    is_simplest = unbeaten(fits)[0].parameters == min(fit.parameters for fit in fits)
    # What flatters flexible models cannot be why the simplest wins, so a large study is spared the refits.
    if time is not None and len(fits) > 1 and not (is_simplest and len(fits[0].score.elpd) > _FEW_ROWS):
        options = {"folds": _FORWARD_FOLDS, "time": time, "max_refits": 0}
        refits = cross_validated(children, fits, "Forecasts", **options)
        if len(forward := [fit for fit in refits if fit is not None]) == len(fits):
            return Choice(unbeaten(forward)[0], forward, "forward", True)
    latest, tried = {fit.job.id: fit for fit in fits}, set[str]()
    while doubted := [fit for fit in doubted_fits(fits) if fit.job.id not in tried]:
        rivals = {fit.job.id: fit for fit in (*unbeaten(fits, soundly=True), *doubted)}
        if len(rivals) == 1:
            # Every rival is soundly beaten by one that this model is not clearly behind.
            rivals = dict(latest)
        budget = _REFITS_PER_CONTENDER * len(rivals)
        if sum(int(fit.score.high_k.sum()) for fit in doubted) > budget:
            wanted = [fit for fit in fits if fit.job.id in rivals]
            refits = cross_validated(children, wanted, f"{FOLDS} folds", folds=FOLDS, max_refits=FOLDS)
            folded = [fit for fit in refits if fit is not None]
            if len(folded) == len(wanted):
                return Choice(unbeaten(folded)[0], folded, "k_fold", not doubted_fits(folded))
        tried |= {fit.job.id for fit in doubted}
        repaired = cross_validated(children, doubted, "Repaired LOO", folds="loo", max_refits=2 * budget)
        latest |= {fit.job.id: fit for fit in repaired if fit is not None}
        fits = list(latest.values())
    return Choice(unbeaten(fits)[0], list(fits), "loo", not doubted_fits(fits))

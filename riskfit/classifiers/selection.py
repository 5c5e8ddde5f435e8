"""Trying candidates on the training rows, and choosing which of them to average."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.classifiers.candidates import Candidate, calibrated, calibrated_losses, cross_validate
from riskfit.classifiers.clusters import standard_error
from riskfit.classifiers.decision import decide, tune_weights
from riskfit.classifiers.evaluation import LossCurves, Trial, Trials
from riskfit.classifiers.learners import default_settings
from riskfit.classifiers.metrics import Answers, plain_scores
from riskfit.classifiers.search import run_trials, trial_count
from riskfit.classifiers.spec import Algorithm, ClassifierSpec, Settings
from riskfit.classifiers.splits import Sample
from riskfit.jobs import Progress

_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Selection:
    members: list[Candidate]
    trials: Trials
    loss_curves: LossCurves | None  # of the best network, chosen or not


def blended(members: list[Candidate]) -> Floats:
    return np.mean([member.out_of_fold for member in members], axis=0)


def _choose_blend(candidates: list[Candidate], sample: Sample) -> list[Candidate]:
    """All of them, unless fewer are clearly better: picking among near equals would only follow noise."""
    blends = [list(some) for size in range(len(candidates), 0, -1) for some in combinations(candidates, size)]
    losses = np.array([calibrated_losses(blended(blend), sample.labels) for blend in blends])
    gains = losses[0] - losses
    is_clear = gains.mean(axis=1) > [
        _STANDARD_ERRORS * standard_error(each, sample.clusters) for each in gains
    ]
    return blends[int(np.argmax(np.where(is_clear, gains.mean(axis=1), 0)))]


def _scores(candidate: Candidate, labels: Ints) -> dict[str, float]:
    probabilities = calibrated(candidate.out_of_fold, labels)
    chosen = decide(probabilities, tune_weights(probabilities, 1))
    scores = plain_scores(Answers.of(labels, chosen, probabilities))
    return {name: scores[name] for name in ("log_loss", "macro_f1", "roc_auc")}


def select(sample: Sample, folds: Ints, spec: ClassifierSpec, seed: int, progress: Progress) -> Selection:
    """`progress` is told the share of the trials that are done."""
    history: list[Trial] = []
    best: dict[Algorithm, tuple[Trial, Candidate]] = {}
    stage = "searching" if spec.search else "cross_validating"

    def attempt(algorithm: Algorithm, given: Settings) -> float:
        tick = partial(progress, stage, len(history) / trial_count(spec))
        settings = default_settings(algorithm, len(folds), given)
        candidate = cross_validate(algorithm, sample, folds, settings, seed, tick)
        scores = _scores(candidate, sample.labels)
        trial = Trial(
            number=len(history) + 1, algorithm=algorithm, parameters=settings, chosen=False, **scores
        )
        history.append(trial)
        if algorithm not in best or trial.log_loss < best[algorithm][0].log_loss:
            best[algorithm] = trial, candidate
        return trial.log_loss

    run_trials(spec, seed, attempt)
    members = _choose_blend([candidate for _, candidate in best.values()], sample)
    chosen = {best[member.algorithm][0].number for member in members}
    data = [trial.model_copy(update={"chosen": trial.number in chosen}) for trial in history]
    trials = Trials(method=spec.search.method if spec.search else "defaults", data=data)
    return Selection(members, trials, best["mlp"][1].curves if "mlp" in best else None)

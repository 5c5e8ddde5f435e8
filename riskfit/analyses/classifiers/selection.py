"""Model selection: which settings to try on the training rows, and which of the models to average."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import cast

import numpy as np
import optuna

from riskfit.analyses.classifiers.calibration import calibrated, decide, tune_weights
from riskfit.analyses.classifiers.clusters import standard_error
from riskfit.analyses.classifiers.evaluation import LossCurves, Trial, Trials
from riskfit.analyses.classifiers.learners import ValidatedLearner, cross_validate, default_settings
from riskfit.analyses.classifiers.metrics import Classification, row_losses, unweighted_scores
from riskfit.analyses.classifiers.spec import Algorithm, ClassifierSpec, Search, Settings
from riskfit.analyses.classifiers.splits import EncodedRows
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Progress

# An objective cross-validates some settings and gives their loss.
Objective = Callable[[Algorithm, Settings], float]

_PENALTIES = (0.01, 0.1, 0.3, 1.0, 10.0, 100.0)
# Each range is searched on a log scale, and in whole numbers if its ends are integers.
_RANGES: dict[Algorithm, dict[str, tuple[float, float]]] = {
    "logistic": {"C": (1e-3, 1e3)},
    "random_forest": {
        "min_samples_split": (4, 100),
        "min_samples_leaf": (1, 20),
        "max_features": (0.03, 0.8),
    },
    "mlp": {"hidden_layer_sizes": (4, 128), "alpha": (1e-4, 3.0), "learning_rate_init": (1e-3, 3e-2)},
}
# The lead that one or two algorithms need to replace the average of all three.
_STANDARD_ERRORS = 2


def _defaults(spec: ClassifierSpec) -> list[tuple[Algorithm, Settings]]:
    plan: list[tuple[Algorithm, Settings]] = []
    for algorithm in spec.algorithms:
        if algorithm == "logistic" and spec.parameters.C is None and spec.search is None:
            plan += [(algorithm, {"C": penalty}) for penalty in _PENALTIES]
        else:
            plan.append((algorithm, spec.parameters.of(algorithm)))
    return plan


def trial_count(spec: ClassifierSpec) -> int:
    return spec.search.trials if spec.search else len(_defaults(spec))


def _suggest(trial: optuna.Trial, name: str, low: float, high: float) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, int(high), log=True)
    return trial.suggest_float(name, low, high, log=True)


def _search(spec: ClassifierSpec, search: Search, trials: int, seed: int, objective: Objective) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        sampler=optuna.samplers.RandomSampler(seed)
        if search.method == "random"
        else optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(max(trials // 3, 3), 10))
    )
    for _ in range(trials):
        trial = study.ask()
        algorithm = cast(Algorithm, trial.suggest_categorical("algorithm", spec.algorithms))
        given = spec.parameters.of(algorithm)
        drawn = {
            name: _suggest(trial, name, *ends)
            for name, ends in _RANGES[algorithm].items()
            if name not in given
        }
        study.tell(trial, objective(algorithm, drawn | given))


def run_trials(spec: ClassifierSpec, seed: int, objective: Objective) -> None:
    """A search starts with each algorithm's defaults, so it keeps other settings only if they beat those."""
    plan = _defaults(spec)[: trial_count(spec)]
    for algorithm, settings in plan:
        objective(algorithm, settings)
    if spec.search:
        _search(spec, spec.search, spec.search.trials - len(plan), seed, objective)


@dataclass(frozen=True)
class Selection:
    members: list[ValidatedLearner]
    trials: Trials
    loss_curves: LossCurves | None  # of the best network, chosen or not


def blended(members: list[ValidatedLearner]) -> Floats:
    return np.mean([member.out_of_fold for member in members], axis=0)


def _choose_blend(candidates: dict[Algorithm, ValidatedLearner], sample: EncodedRows) -> list[Algorithm]:
    """Keeps every algorithm unless a subset is clearly better, since a close choice would follow noise."""
    blends = [list(some) for size in range(len(candidates), 0, -1) for some in combinations(candidates, size)]
    # Blends are judged as they would be served, so none loses for a fault that calibration mends.
    averages = (blended([candidates[algorithm] for algorithm in blend]) for blend in blends)
    losses = np.array([row_losses(calibrated(each, sample.labels), sample.labels) for each in averages])
    gains = losses[0] - losses
    is_clear = gains.mean(axis=1) > [
        _STANDARD_ERRORS * standard_error(each, sample.clusters) for each in gains
    ]
    return blends[int(np.argmax(np.where(is_clear, gains.mean(axis=1), 0)))]


def validated_scores(candidate: ValidatedLearner, labels: Ints) -> dict[str, float]:
    probabilities = calibrated(candidate.out_of_fold, labels)
    chosen = decide(probabilities, tune_weights(probabilities, 1))
    scores = unweighted_scores(Classification.of(labels, chosen, probabilities))
    return {name: scores[name] for name in ("log_loss", "macro_f1", "roc_auc")}


def select(
    sample: EncodedRows, folds: Ints, spec: ClassifierSpec, seed: int, progress: Progress
) -> Selection:
    """Runs the trials and chooses the blend. `progress` is told the share of the trials that are done."""
    history: list[Trial] = []
    best: dict[Algorithm, tuple[Trial, ValidatedLearner]] = {}
    stage = "searching" if spec.search else "cross_validating"

    def objective(algorithm: Algorithm, given: Settings) -> float:
        callback = partial(progress, stage, len(history) / trial_count(spec))
        settings = default_settings(algorithm, len(folds), given)
        candidate = cross_validate(algorithm, sample, folds, settings, seed, callback)
        scores = validated_scores(candidate, sample.labels)
        trial = Trial(
            number=len(history) + 1, algorithm=algorithm, parameters=settings, chosen=False, **scores
        )
        history.append(trial)
        if algorithm not in best or trial.log_loss < best[algorithm][0].log_loss:
            best[algorithm] = trial, candidate
        return trial.log_loss

    run_trials(spec, seed, objective)
    blend = _choose_blend({algorithm: candidate for algorithm, (_, candidate) in best.items()}, sample)
    members, chosen = [best[each][1] for each in blend], {best[each][0].number for each in blend}
    data = [trial.model_copy(update={"chosen": trial.number in chosen}) for trial in history]
    trials = Trials(method=spec.search.method if spec.search else "defaults", data=data)
    return Selection(members, trials, best["mlp"][1].curves if "mlp" in best else None)

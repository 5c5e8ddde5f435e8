"""Which rows are held out, and how the rest are folded for cross-validation."""

from dataclasses import dataclass

import numpy as np

from riskfit.analyses.classifiers.encoding import Feature, encode, learn_features
from riskfit.analyses.classifiers.labelled_table import LabelledTable
from riskfit.analyses.classifiers.spec import LabelledSpec
from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import InputError
from riskfit.wording import listed

FOLDS = 5
MIN_TEST_ROWS = 2  # of each class
MIN_TRAINING_ROWS = FOLDS


@dataclass(frozen=True)
class Split:
    training: Ints
    test: Ints
    folds: Ints  # of each training row


@dataclass(frozen=True)
class EncodedRows:
    """Encoded rows with their labels."""

    matrix: Floats
    labels: Ints
    clusters: Ints
    class_count: int

    def take(self, rows: Ints | Bools) -> "EncodedRows":
        return EncodedRows(self.matrix[rows], self.labels[rows], self.clusters[rows], self.class_count)


def _shuffled_strata(labels: Ints, groups: Ints, rng: np.random.Generator) -> list[Ints]:
    """Puts each group in the stratum of its rarest class, and shuffles each stratum."""
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    rarest = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(rarest, groups, rarity[labels])
    strata = (np.flatnonzero(rarest == rank) for rank in range(len(rarity)))
    return [rng.permutation(stratum) for stratum in strata if len(stratum)]


def _nearest_cut(sizes: Ints, share: float) -> int:
    """Counts the leading groups, at least one, whose rows come nearest to the given share."""
    return int(np.argmin(np.abs(np.cumsum(sizes) - share * sizes.sum()))) + 1


def _hold_out_groups(labels: Ints, groups: Ints, share: float, rng: np.random.Generator) -> Bools:
    sizes = np.bincount(groups)
    strata = [stratum for stratum in _shuffled_strata(labels, groups, rng) if len(stratum) > 1]
    held = np.zeros(len(sizes), dtype=bool)
    for stratum in strata:
        held[stratum[: _nearest_cut(sizes[stratum], share)]] = True
    return held[groups]


def _hold_out_latest(times: Ints, share: float) -> Bools:
    return times > times.max() - _nearest_cut(np.bincount(times)[::-1], share)


def assign_folds(labels: Ints, groups: Ints, rng: np.random.Generator, count: int = FOLDS) -> Ints:
    order = np.concatenate(_shuffled_strata(labels, groups, rng))
    folds = np.zeros(groups.max() + 1, dtype=np.int64)
    folds[order] = np.arange(len(order)) % count
    return folds[groups]


def _time_folds(labels: Ints, times: Ints, clusters: Ints, rng: np.random.Generator) -> Ints:
    """Makes the folds consecutive runs of time, unless that would leave a class in a single fold."""
    sizes = np.bincount(times)
    runs = ((np.cumsum(sizes) - sizes / 2) * FOLDS // len(times)).astype(np.int64)[times]
    if class_in_one_fold(labels, runs) is None:
        return runs
    return assign_folds(labels, clusters, rng)


def class_in_one_fold(labels: Ints, folds: Ints) -> int | None:
    return next((int(label) for label in np.unique(labels) if np.ptp(folds[labels == label]) == 0), None)


def _too_rare(data: LabelledTable, spec: LabelledSpec, label: int, reason: str) -> InputError:
    other = "choose another `split_by`" if spec.split_by else "change `test_share`"
    if data.clusters.columns and not spec.split_by:
        reason += f" (rows that match in {listed(data.clusters.columns)} stay together)"
        other = "change `test_share` or `clusters`"
    elif data.clusters.count < len(data.labels) and not spec.split_by:
        reason += " (exact copies of a row stay together)"
    return InputError(
        "class_too_rare",
        f"Class '{data.classes[label]}' of '{spec.target}' is too rare to split: {reason}. "
        f"Merge it with another class, add rows or {other}.",
        "/target",
    )


def _check_sides(data: LabelledTable, spec: LabelledSpec, held: Bools) -> None:
    totals = np.bincount(data.labels)
    tested = np.bincount(data.labels[held], minlength=len(totals))
    for label in np.argsort(totals):
        trained = totals[label] - tested[label]
        if tested[label] < MIN_TEST_ROWS or trained < MIN_TRAINING_ROWS:
            reason = (
                f"of its {totals[label]:,} rows, training would get {trained:,} and testing "
                f"{tested[label]:,}, where they need {MIN_TRAINING_ROWS} and {MIN_TEST_ROWS}"
            )
            raise _too_rare(data, spec, label, reason)


def split_rows(data: LabelledTable, spec: LabelledSpec, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    labels, clusters, times = data.labels, data.clusters.codes, data.times
    if times is None:
        held = _hold_out_groups(labels, clusters, spec.test_share, rng)
    else:
        held = _hold_out_latest(times, spec.test_share)
    _check_sides(data, spec, held)
    if times is None:
        folds = assign_folds(labels[~held], clusters[~held], rng)
    else:
        folds = _time_folds(labels[~held], times[~held], clusters[~held], rng)
    if (label := class_in_one_fold(labels[~held], folds)) is not None:
        noun = "groups" if data.clusters.columns else "distinct rows"
        raise _too_rare(data, spec, label, f"it occurs in too few {noun}")
    return Split(np.flatnonzero(~held), np.flatnonzero(held), folds)


def learn_encoding(data: LabelledTable, spec: LabelledSpec, split: Split) -> list[Feature]:
    training = data.features[split.training]
    features = learn_features(training, spec.categorical)
    if not any(feature.width and training.get_column(feature.name).n_unique() > 1 for feature in features):
        raise InputError(
            "no_usable_features",
            f"No feature can tell rows apart: each ('{features[0].name}', for one) is constant, or is an ID "
            "whose values do not recur. Choose other features.",
            "/features",
        )
    return features


def encoded(data: LabelledTable, features: list[Feature], rows: Ints) -> EncodedRows:
    return EncodedRows(
        encode(features, data.features[rows]),
        data.labels[rows],
        data.clusters.codes[rows],
        len(data.classes),
    )

"""Permutation importance: how much worse the probabilities get when some features are shuffled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.classifiers.classifier import Classifier, ProbabilityFunction
from riskfit.analyses.classifiers.clusters import standard_error
from riskfit.analyses.classifiers.encoding import Category, Feature, encode, spans
from riskfit.analyses.classifiers.labelled_table import class_codes
from riskfit.analyses.classifiers.metrics import row_losses
from riskfit.analyses.classifiers.splits import EncodedRows
from riskfit.arrays import Floats, Ints
from riskfit.records import Record

MAX_ROWS = 2000
# Up to this many training rows the folds are used too, since the test rows alone give an unstable ranking.
MAX_FOLD_ROWS = 6000
_SHUFFLES = 5
# Each level is given this many more rows with no change, so that a rare one cannot lead by luck.
_LEVEL_PRIOR_ROWS = 50
# This limits rows × trees × sets. A caller is waiting, so a larger question uses fewer rows.
_MAX_TRAVERSALS = 10_000_000


class Importance(Record):
    importance: float = Field(description="The rise in mean log loss on unseen rows when it is shuffled.")
    lower: float = Field(description="The lower limit of its 95% interval.")
    upper: float = Field(description="The upper limit of its 95% interval.")


class Direction(Record):
    """How a feature moves the probability of a class, with the other features left as they are."""

    label: str = Field(description="The class that it moves most, other than the commonest.")
    more_likely: Literal["higher", "lower", "present", "absent", "level", "mixed"] = Field(
        description="Where that class is more likely. `mixed` is for a number that works in both directions."
    )
    level: str | None = Field(None, description="For a category: that level, or null for an empty cell.")


@dataclass(frozen=True)
class Shuffle:
    """What shuffling some columns did. All but `importance` have a row for each row that was changed."""

    importance: Importance
    before: Floats  # the columns' values
    after: Floats
    changes: Floats  # in the probability of each class


def shuffles(
    parts: Sequence[tuple[ProbabilityFunction, EncodedRows]], column_sets: Sequence[Sequence[int]], seed: int
) -> Iterator[Shuffle]:
    """Shuffles each set of columns together. Each part pairs some rows with a model that never saw them."""
    rng = np.random.default_rng(seed)
    matrix = np.vstack([sample.matrix for _, sample in parts])
    labels = np.concatenate([sample.labels for _, sample in parts])
    clusters = np.concatenate([sample.clusters for _, sample in parts])
    owners = np.repeat(np.arange(len(parts)), [len(sample.labels) for _, sample in parts])
    original = np.vstack([predict(sample.matrix) for predict, sample in parts])
    count, losses = len(labels), row_losses(original, labels)
    all_rows = np.tile(np.arange(count), _SHUFFLES)
    all_donors = np.concatenate([rng.permutation(count) for _ in range(_SHUFFLES)])
    for columns in map(list, column_sets):
        values = matrix[:, columns]
        # Shuffling a rare flag leaves most rows as they were.
        changed = np.any(values[all_donors] != values[all_rows], axis=1)
        rows, donors = all_rows[changed], all_donors[changed]
        probabilities = original[rows]
        for owner in np.unique(owners[rows]):
            owned = owners[rows] == owner
            shuffled = matrix[rows[owned]]
            shuffled[:, columns] = values[donors[owned]]
            probabilities[owned] = parts[owner][0](shuffled)
        rises = np.bincount(rows, row_losses(probabilities, labels[rows]) - losses[rows], count) / _SHUFFLES
        mean, margin = rises.mean(), 1.96 * standard_error(rises, clusters)
        importance = Importance(importance=mean, lower=mean - margin, upper=mean + margin)
        yield Shuffle(importance, values[rows], values[donors], probabilities - original[rows])


def direction(feature: Feature, shuffle: Shuffle, classes: list[str], labels: Ints) -> Direction | None:
    moved = np.abs(shuffle.changes).sum(axis=0)
    moved[np.bincount(labels).argmax()] = 0
    if not moved.any():
        return None
    label, changes = classes[moved.argmax()], shuffle.changes[:, moved.argmax()]
    if isinstance(feature, Category):
        by_level = changes @ shuffle.after / (shuffle.after.sum(axis=0) + _LEVEL_PRIOR_ROWS)
        return Direction(label=label, more_likely="level", level=feature.levels[by_level.argmax()])
    # The share of the movement that goes with the value, less the share that goes against it.
    net = changes @ np.sign(shuffle.after - shuffle.before)[:, 0] / moved.max()
    if abs(net) < 0.5:
        return Direction(label=label, more_likely="mixed")
    if (feature.centre, feature.scale) == (0, 1) and np.isin(shuffle.before, (0, 1)).all():
        return Direction(label=label, more_likely="present" if net > 0 else "absent")
    return Direction(label=label, more_likely="higher" if net > 0 else "lower")


def joint_importances(
    classifier: Classifier,
    held_out: pl.DataFrame,
    clusters: Ints,
    sets: Mapping[str, Sequence[str]],
    seed: int,
) -> dict[str, Importance]:
    """Gives the importance of each set of features, leaving out any set that the classifier does not use."""
    recipe = classifier.recipe
    filled = spans(recipe.features)
    columns = {
        key: tuple(sorted(column for name in names for column in filled.get(name, ())))
        for key, names in sets.items()
    }
    distinct = [some for some in dict.fromkeys(columns.values()) if some]
    count = min(MAX_ROWS, _MAX_TRAVERSALS // max(classifier.trees * len(distinct), 1))
    places = np.random.default_rng(seed).permutation(held_out.height)[:count]
    rows = held_out[places]
    labels = class_codes(rows.get_column(recipe.target), recipe.classes)
    sample = EncodedRows(encode(recipe.features, rows), labels, clusters[places], len(recipe.classes))
    found = [each.importance for each in shuffles([(classifier.probabilities, sample)], distinct, seed)]
    return {key: found[distinct.index(some)] for key, some in columns.items() if some}

"""The importance of whole sets of features to a stored classifier."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.classifiers.classifier import Classifier
from riskfit.classifiers.encoding import encode, spans
from riskfit.classifiers.importance import MAX_ROWS, Importance, shuffles
from riskfit.classifiers.problem import class_codes
from riskfit.classifiers.splits import Sample

# Rows × trees × sets. A caller is waiting, so larger questions use fewer rows and get wider intervals.
_MAX_WALKS = 10_000_000


def joint_importances(
    classifier: Classifier,
    held_out: pl.DataFrame,
    clusters: Ints,
    sets: Mapping[str, Sequence[str]],
    seed: int,
) -> dict[str, Importance]:
    """A set that holds none of the classifier's features is left out."""
    recipe = classifier.recipe
    filled = spans(recipe.features)
    columns = {
        key: tuple(sorted(column for name in names for column in filled.get(name, ())))
        for key, names in sets.items()
    }
    distinct = [some for some in dict.fromkeys(columns.values()) if some]
    count = min(MAX_ROWS, _MAX_WALKS // max(classifier.trees * len(distinct), 1))
    places = np.random.default_rng(seed).permutation(held_out.height)[:count]
    rows = held_out[places]
    labels = class_codes(rows.get_column(recipe.target), recipe.classes)
    sample = Sample(encode(recipe.features, rows), labels, clusters[places], len(recipe.classes))
    found = [each.importance for each in shuffles([(classifier.probabilities, sample)], distinct, seed)]
    return {key: found[distinct.index(some)] for key, some in columns.items() if some}

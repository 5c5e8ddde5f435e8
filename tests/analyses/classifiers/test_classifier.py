import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from riskfit.analyses.classifiers import learners
from riskfit.analyses.classifiers.splits import EncodedRows
from riskfit.errors import InputError


def sample(class_count, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([rng.normal(size=(rows, 3)), rng.integers(0, 2, rows)])
    return EncodedRows(
        matrix,
        np.argmax(matrix[:, :class_count] + rng.gumbel(size=(rows, class_count)), 1),
        np.arange(rows),
        class_count,
    )


def forest_settings(**given):
    return learners.default_settings("random_forest", 300, given)


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_arrays_give_scikit_learns_probabilities(class_count):
    training, new = sample(class_count), sample(class_count, seed=1).matrix
    expected = LogisticRegression().fit(training.matrix, training.labels).predict_proba(new)
    [model] = learners.fit_logistic(training, {"C": 1}).models
    np.testing.assert_allclose(model.probabilities(new), expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("class_count", [2, 3])
def test_network_arrays_give_scikit_learns_probabilities(class_count):
    training, new = sample(class_count), sample(class_count, seed=1).matrix
    fitted = MLPClassifier((13, 15), max_iter=10, random_state=0).fit(training.matrix, training.labels)
    network = learners.network_from(fitted.coefs_, fitted.intercepts_)
    np.testing.assert_allclose(network.probabilities(new), fitted.predict_proba(new), atol=1e-12)


@pytest.mark.parametrize("class_count", [2, 3])
def test_forest_arrays_give_scikit_learns_probabilities_even_on_a_threshold(class_count):
    training, settings = sample(class_count), forest_settings(n_estimators=7)
    fitted = RandomForestClassifier(**settings, random_state=3).fit(training.matrix, training.labels)
    fit = learners.fit_forest(training, settings, 3, lambda: None)
    [forest] = fit.models
    new = np.vstack([sample(class_count, 40_000, seed=1).matrix, np.tile(forest.threshold[:, None], 4)])
    np.testing.assert_allclose(forest.probabilities(new), fitted.predict_proba(new), atol=1e-12)
    np.testing.assert_allclose(fit.probabilities(new), fitted.predict_proba(new), atol=1e-12)


def test_a_forest_grown_in_steps_is_the_forest_grown_at_once(monkeypatch):
    training, settings, calls = sample(2), forest_settings(n_estimators=7), []
    whole = learners.grow_forest(training, settings, 3, lambda: None)
    monkeypatch.setattr(learners, "_TREE_ROWS_BETWEEN_CALLBACKS", 600)
    stepped = learners.grow_forest(training, settings, 3, lambda: calls.append(1))
    assert len(calls) == 4
    np.testing.assert_array_equal(
        stepped.predict_proba(training.matrix), whole.predict_proba(training.matrix)
    )


def test_a_forest_too_large_to_store_is_refused(monkeypatch):
    monkeypatch.setattr(learners, "MAX_NODES", 100)
    with pytest.raises(InputError, match="n_estimators"):
        learners.grow_forest(sample(2), forest_settings(n_estimators=7), 3, lambda: None)

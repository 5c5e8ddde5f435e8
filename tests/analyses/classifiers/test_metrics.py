import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as oracle

from riskfit.analyses.classifiers import scoring
from riskfit.analyses.classifiers.calibration import decide, fit_calibration, tune_weights
from riskfit.analyses.classifiers.metrics import Classification, class_scores, overall_scores


def calibrated(class_count, rows, seed=0):
    """Probabilities with ties among them, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = softmax(
        rng.normal(size=(rows, class_count)).round(1) - 1.5 * np.arange(class_count), axis=1
    )
    return probabilities, (rng.random((rows, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


def answers(class_count, rows=400):
    probabilities, labels = calibrated(class_count, rows)
    return Classification.of(labels, probabilities.argmax(axis=1), probabilities.round(12))


@pytest.mark.parametrize("class_count", [2, 4])
def test_weighted_scores_are_scikit_learns(class_count):
    said, weights = answers(class_count), np.random.default_rng(1).exponential(size=400)
    by_class = class_scores(said, weights, beta=2)
    ours, truth = overall_scores(said, weights, by_class), np.eye(class_count)[said.labels]
    for average in (None, "macro", "weighted"):
        expected = oracle.precision_recall_fscore_support(
            said.labels, said.chosen, beta=2, average=average, sample_weight=weights, zero_division=0
        )
        for name, value in zip(("precision", "recall", "f_beta"), expected, strict=False):
            assert (ours[f"{average}_{name}"] if average else by_class[name]) == pytest.approx(value)
    given = {"sample_weight": weights}
    assert ours["macro_f1"] == pytest.approx(
        oracle.f1_score(said.labels, said.chosen, average="macro", **given)
    )
    assert ours["accuracy"] == pytest.approx(oracle.accuracy_score(said.labels, said.chosen, **given))
    assert ours["roc_auc"] == pytest.approx(oracle.roc_auc_score(truth, said.probabilities, **given))
    assert ours["log_loss"] == pytest.approx(oracle.log_loss(said.labels, said.probabilities, **given))
    assert ours["brier"] == pytest.approx(oracle.brier_score_loss(said.labels, said.probabilities, **given))
    precisions = oracle.average_precision_score(truth, said.probabilities, average=None, **given)
    assert by_class["average_precision"] == pytest.approx(precisions)


def test_curves_are_scikit_learns():
    said = answers(2)
    curves = scoring.curves(said, ["no", "yes"], np.arange(400), None)
    false, true, cuts = oracle.roc_curve(said.labels, said.probabilities[:, 1], drop_intermediate=False)
    assert curves.roc[1].false_positive_rate == pytest.approx(false)
    assert curves.roc[1].true_positive_rate == pytest.approx(true)
    assert curves.roc[1].threshold[1:] == pytest.approx(cuts[1:])
    precision, recall, _ = oracle.precision_recall_curve(said.labels, said.probabilities[:, 1])
    assert curves.precision_recall[1].precision == pytest.approx(precision[-2::-1])
    assert curves.precision_recall[1].recall == pytest.approx(recall[-2::-1])
    bins = curves.calibration[1].bins
    assert sum(one.rows * one.observed for one in bins) == pytest.approx(said.labels.sum())


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (3, 20), (7, 7)])
def test_wilson_limits_are_scipys(hits, rows):
    limits = scoring.wilson_limits(hits, rows)
    assert (limits.lower, limits.upper) == pytest.approx(binomtest(hits, rows).proportion_ci(method="wilson"))


def test_the_bootstrap_has_the_binomial_width_and_copies_within_a_group_add_nothing():
    said = answers(2)
    accuracy = np.mean(said.labels == said.chosen)
    rows = np.repeat(np.arange(400), 4)
    copied = Classification.of(said.labels[rows], said.chosen[rows], said.probabilities[rows])
    limits = scoring.bootstrap(copied, ["a", "b"], rows, 1, 0, lambda: None)[0]["accuracy"]
    assert limits.upper - limits.lower == pytest.approx(
        3.92 * np.sqrt(accuracy * (1 - accuracy) / 400), rel=0.12
    )


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_copies_within_clusters_do_not_narrow_the_interval_of_a_share(hits):
    clusters = np.repeat(np.arange(20), 6)
    limits = scoring.share_limits(clusters < hits, clusters)
    assert (limits.lower, limits.upper) == pytest.approx(binomtest(hits, 20).proportion_ci(method="wilson"))


def test_a_few_rows_with_no_mistake_do_not_give_certainty():
    labels = np.array([0] * 8 + [1] * 3)
    perfect = Classification.of(labels, labels, np.eye(2)[labels])
    _, classes = scoring.bootstrap(perfect, ["a", "b"], np.arange(11), 1, 0, lambda: None)
    assert classes[1].intervals["recall"].lower < 0.5


def test_calibration_undoes_overconfidence_and_a_wrong_base_rate():
    truth, labels = calibrated(3, 20_000)
    distorted = softmax(1.5 * np.log(truth) + [0, 1, 2], axis=1)
    assert np.abs(fit_calibration(distorted, labels).apply(distorted) - truth).mean() < 0.005


def test_calibration_never_reverses_a_ranking():
    truth, labels = calibrated(2, 500)
    assert fit_calibration(truth[:, ::-1], labels).slope > 0


@pytest.mark.parametrize("beta", [1, 2])
def test_tuned_weights_do_as_well_as_the_best_threshold_in_hindsight(beta):
    probabilities, labels = calibrated(2, 10_000)

    def score(chosen):
        return oracle.fbeta_score(labels, chosen, beta=beta, average="macro")

    best = max(score(probabilities[:, 1] > cut) for cut in np.linspace(0.1, 0.6, 21))
    assert score(decide(probabilities, tune_weights(probabilities, beta))) > best - 0.005


def test_a_class_that_is_never_the_most_probable_is_still_chosen():
    probabilities, labels = calibrated(5, 5000)
    assert 4 not in probabilities.argmax(axis=1)
    chosen = decide(probabilities, tune_weights(probabilities, 1))
    assert set(chosen) == set(labels)


def test_classes_that_lie_far_apart_keep_equal_weights():
    probabilities = np.repeat([[0.999, 0.001], [0.02, 0.98]], [90, 10], axis=0)
    assert tune_weights(probabilities, 1) == pytest.approx([0.5, 0.5])

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from riskfit.analyses.classifiers import comparison
from riskfit.analyses.classifiers.comparison import compare_classifiers, paired_scores
from riskfit.analyses.classifiers.metrics import Classification
from riskfit.errors import InputError
from riskfit.jobs import Parent, Sampler
from tests.analyses.classifiers.generated import codes, crashes, run

TABLE = crashes(1200)


def job(name, table=TABLE, seed=1, **model):
    result = run(table, seed, algorithm="logistic", parameters={"C": 1}, clusters="none", **model)
    spec = {"kind": "classifier", "target": model.get("target", "fatal")}
    return Parent(name, spec, Sampler(seed=seed), lambda: table, result)


@pytest.fixture(scope="module")
def full():
    return job("full")


def said(labels, chances):
    return Classification.of(labels, (chances > 0.5).astype(int), np.column_stack([1 - chances, chances]))


def test_a_classifier_with_the_telling_feature_is_best_and_keeps_its_own_scores(full):
    found = compare_classifiers([job("blind", features=["night", "road"]), full])
    assert (found.best, found.rows) == ("full", 299)
    for name, score in found.data[0].scores:
        assert score.score == pytest.approx(full.results.document("evaluation")[name])
        assert (score.lower, score.difference, score.upper) == (0, 0, 0)
    rival = found.data[1]
    assert rival.scores.roc_auc.upper < 0 < rival.scores.log_loss.lower
    assert rival.scores.log_loss.upper == pytest.approx(
        (1.97 * rival.se_diff - rival.elpd_diff) / 299, rel=0.05
    )


def test_leaving_out_noise_makes_no_winner(full):
    assert compare_classifiers([full, job("lean", features=["speed", "night", "road"])]).best is None


def test_a_leak_cannot_win(full):
    found = compare_classifiers([full, job("leaky", features=["severity"])])
    assert (found.data[0].job, found.data[0].reliable, found.best) == ("leaky", False, None)
    assert "gives the target away" in found.verdict


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"seed": 2}, "that of full is 1"),
        ({"table": TABLE.with_columns(fatal=1 - pl.col("fatal"))}, "targets differ"),
    ],
)
def test_other_rows_or_another_target_are_refused(full, other, cause):
    with pytest.raises(InputError, match=cause):
        compare_classifiers([full, job("other", **other)])


def test_many_rows_are_sampled_and_that_is_said(full, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_ROWS", 200)
    found = compare_classifiers([full, job("lean", features=["speed"])])
    assert (found.rows, codes(found.findings)[-1]) == (100, "rows_sampled")


@pytest.mark.parametrize("disagreements", [1, 5, 8])
def test_a_few_disagreements_are_clear_only_where_mcnemars_exact_test_says_so(disagreements):
    labels = np.arange(200) % 2
    right = 0.1 + 0.8 * labels
    wrong = np.where(np.arange(200) < disagreements, 1 - right, right)
    _, found = paired_scores([said(labels, right), said(labels, wrong)], np.arange(200))
    assert (found.accuracy.upper < 0) == (stats.binomtest(0, disagreements).pvalue < 0.05)


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=150)
    labels, chances = (rng.random(150) < expit(truth)).astype(int), expit(truth + rng.normal(size=(2, 150)))
    once, often = (
        paired_scores([said(labels[rows], each[rows]) for each in chances], rows)[1]
        for rows in (np.arange(150), np.arange(600) // 4)
    )
    assert often.roc_auc.upper == pytest.approx(once.roc_auc.upper)

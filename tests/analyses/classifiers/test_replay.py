import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import f1_score, log_loss

from riskfit.analyses.classifiers import replay
from riskfit.analyses.classifiers.learning_curve import learning_curve, plan_replay
from riskfit.analyses.classifiers.predictions import predict
from riskfit.analyses.predictions import PredictionOptions
from riskfit.errors import InputError
from tests.analyses.classifiers.generated import codes, crashes, resolve, run


def curve(table, **model):
    return run(table, kind="active_learning", **{"repeats": 2, "rounds": 2} | model).document(
        "learning_curve"
    )


def test_asking_near_a_sharp_boundary_beats_labelling_at_random():
    table = crashes(2000).drop_nulls().with_columns(fatal=pl.col("speed") + 15 * pl.col("noise") > 85)
    found = curve(table, repeats=8, rounds=5, final_share=0.1)
    first = found["data"][0]
    assert first["labels"] == round(0.01 * found["pool_rows"])
    assert first["active"] == first["random"]
    assert found["data"][-1]["gain"]["macro_f1"]["lower"] > 0


def test_the_gain_is_a_paired_t_interval_over_the_rounds_after_the_first():
    spec = resolve(crashes(), kind="active_learning", repeats=6, rounds=2).spec
    rounds = np.random.default_rng(0).uniform(0.5, 0.6, size=(6, 3, 2, 3))
    rounds[:, 1:, 0] += 0.1
    found = learning_curve(spec, plan_replay(crashes(), spec, 0), rounds, rounds[:, 2, 0], rounds[:, 0, 1])
    expected = ttest_rel(*rounds[:, 1:, :, 0].mean(axis=1).T).confidence_interval()
    assert (found.gain.macro_f1.lower, found.gain.macro_f1.upper) == pytest.approx(expected)
    assert codes(found.findings) == ["active_learning_helps"]


def test_with_every_row_labelled_both_ways_agree():
    found = curve(crashes(), target="severity", strategy="margin", final_share=1)
    assert found["data"][-1]["active"] == found["data"][-1]["random"] == found["all_labels"]


def test_no_gain_is_claimed_on_a_shuffled_target():
    found = curve(crashes(1500).with_columns(pl.col("fatal").shuffle(seed=1)), repeats=5)
    assert found["data"][-1]["active"]["roc_auc"]["mean"] == pytest.approx(0.5, abs=0.06)
    assert codes(found["findings"]) == ["no_clear_gain"]


def test_scored_rows_are_never_in_the_pool_and_no_row_is_asked_for_twice(monkeypatch):
    learn, score, pools, sizes = replay._learn, replay._scores, [], set()

    def learning(spec, pool, labelled, *rest):
        pools.append(pool)
        sizes.add(len(np.unique(labelled)))
        return learn(spec, pool, labelled, *rest)

    def scoring(learnt, of_pool, test):
        assert not set(pools[-1].matrix[:, -1]) & set(test.matrix[:, -1])
        return score(learnt, of_pool, test)

    monkeypatch.setattr(replay, "_learn", learning)
    monkeypatch.setattr(replay, "_scores", scoring)
    found = curve(crashes())
    assert sizes == {found["pool_rows"], *(point["labels"] for point in found["data"])}


def test_the_kept_classifier_is_scored_on_the_rows_that_a_classifier_of_that_seed_holds_out():
    table = crashes()
    kept, whole = run(table, kind="active_learning", repeats=2, rounds=4), run(table, algorithm="logistic")
    assert kept.frame("held_out").equals(whole.frame("held_out"))
    rows, found = table[kept.frame("held_out")["row"]], kept.document("evaluation")
    said = predict(kept, rows, PredictionOptions(), 0).data
    assert found["macro_f1"] == pytest.approx(
        f1_score(rows["fatal"], [int(each.label) for each in said], average="macro")
    )
    assert found["log_loss"] == pytest.approx(
        log_loss(rows["fatal"], [each.probabilities["1"] for each in said])
    )
    assert found["split"]["training_rows"] == kept.document("learning_curve")["data"][-1]["labels"] == 225
    assert found["roc_auc"] > whole.document("evaluation")["roc_auc"] - 0.03


def test_a_run_that_ends_with_too_few_labels_to_calibrate_says_so():
    kept = run(crashes(), kind="active_learning", repeats=2, rounds=1, initial_share=0.001, final_share=0.01)
    assert "uncalibrated" in codes(predict(kept, crashes(5), PredictionOptions(), 0).findings)


@pytest.mark.parametrize(
    ("algorithm", "parameters"), [("random_forest", {"n_estimators": 10}), ("mlp", {"max_iter": 8})]
)
def test_forests_and_networks_learn_from_a_handful_of_labels_upwards(algorithm, parameters):
    found = curve(crashes(), algorithm=algorithm, parameters=parameters)
    assert found["data"][-1]["active"]["macro_f1"]["mean"] > found["baseline"]["macro_f1"]["mean"] + 0.1


def test_a_replay_with_nothing_to_ask_for_is_refused():
    with pytest.raises(InputError, match="final_share"):
        resolve(crashes(), kind="active_learning", initial_share=0.6)

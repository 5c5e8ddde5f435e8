import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from riskfit.analyses.classifiers.learners import cross_validate, default_settings
from riskfit.analyses.classifiers.predictions import predict
from riskfit.analyses.classifiers.splits import EncodedRows
from riskfit.analyses.predictions import PredictionOptions
from riskfit.errors import InputError
from tests.analyses.classifiers.generated import QUICK, codes, crashes, run

TABLE = crashes(1200)


@pytest.fixture(scope="module")
def result():
    return run(TABLE, parameters=QUICK)


def chances(result, table):
    return np.array([row.probabilities["1"] for row in predict(result, table, PredictionOptions(), 0).data])


def test_probabilities_of_new_rows_are_near_the_truth(result):
    new = crashes(3000, seed=9)
    assert np.abs(chances(result, new) - new["risk"].to_numpy()).mean() < 0.05
    assert chances(result, new).mean() == pytest.approx(new["risk"].mean(), abs=0.02)


def test_the_evaluation_is_of_the_stored_classifier_on_the_held_out_rows(result):
    held_out, evaluation = TABLE[result.frame("held_out")["row"]], result.document("evaluation")
    labels = [int(row.label) for row in predict(result, held_out, PredictionOptions(), 0).data]
    assert evaluation["confusion"]["matrix"] == confusion_matrix(held_out["fatal"], labels).tolist()
    assert evaluation["roc_auc"] == pytest.approx(roc_auc_score(held_out["fatal"], chances(result, held_out)))
    assert evaluation["baseline"]["accuracy"] == pytest.approx(1 - held_out["fatal"].mean())
    assert evaluation["baseline"]["roc_auc"] == 0.5


def test_held_out_rows_have_no_say_in_the_classifier():
    model = {"split_by": "year", "parameters": QUICK, "search": {"trials": 4}}
    table = crashes()
    first = run(table, **model)
    held = pl.int_range(600).is_in(first.frame("held_out")["row"].to_list())
    altered = table.with_columns(
        fatal=pl.when(held).then(1 - pl.col("fatal")).otherwise("fatal"),
        speed=pl.when(held).then(1000).otherwise("speed"),
        noise=pl.when(~held).then("noise"),
        road=pl.when(held).then(pl.lit("track")).otherwise("road"),
    )
    second = run(altered, **model)
    assert second.document("trials") == first.document("trials")
    assert (
        second.document("evaluation")["decision_weights"] == first.document("evaluation")["decision_weights"]
    )
    np.testing.assert_array_equal(chances(second, table), chances(first, table))


def test_a_base_rate_that_shifts_over_time_is_noticed():
    table = TABLE.with_columns(
        fatal=(pl.col("fatal") == 1) | ((pl.col("year") > 2020) & (pl.col("noise") > 0))
    )
    evaluation = run(table, split_by="year", algorithm="logistic").document("evaluation")
    assert "miscalibrated" in codes(evaluation["findings"])


def test_importance_ranks_the_real_causes_above_noise(result):
    importances = {one["feature"]: one for one in result.document("evaluation")["importances"]}
    assert next(iter(importances)) == "speed"
    assert importances["speed"]["lower"] > 0.05
    assert abs(importances["noise"]["importance"]) < 0.01


def test_each_feature_has_the_direction_of_its_true_effect():
    table = TABLE.with_columns(
        slowness=-pl.col("speed"),
        day=~pl.col("night"),
        fatal=(pl.col("fatal") == 1) | (pl.col("noise").abs() > 1.7),
    )
    result = run(table, features=["slowness", "day", "road", "noise"], parameters=QUICK)
    found = {each["feature"]: each["direction"] for each in result.document("evaluation")["importances"]}
    assert {name: (each["label"], each["level"] or each["more_likely"]) for name, each in found.items()} == {
        "slowness": ("true", "lower"),
        "day": ("true", "absent"),
        "road": ("true", "rural"),
        "noise": ("true", "mixed"),
    }


def test_importance_keeps_its_order_and_size_over_seeds():
    runs = [run(TABLE, seed, algorithm="logistic").document("evaluation")["importances"] for seed in range(5)]
    assert {tuple(each["feature"] for each in found) for found in runs} == {
        ("speed", "night", "road", "noise")
    }
    assert np.std([found[0]["importance"] for found in runs]) < 0.1 * runs[0][0]["importance"]


def test_the_loss_curves_stop_at_the_best_validation_epoch(result):
    loss = result.document("evaluation")["curves"]["loss"]
    assert loss["training"][-1] < loss["training"][0]
    assert loss["validation"][loss["best_epoch"] - 1] == pytest.approx(min(loss["validation"]), abs=5e-4)


def test_accuracy_by_epoch_is_that_of_the_folds_own_networks():
    rng = np.random.default_rng(0)
    matrix, folds = rng.normal(size=(200, 3)), np.arange(200) % 2
    sample = EncodedRows(matrix, (matrix[:, 0] > rng.normal(size=200)).astype(int), np.arange(200), 2)
    found = cross_validate("mlp", sample, folds, default_settings("mlp", 200, {}), 0, lambda: None)
    right = np.array([predict(matrix).argmax(axis=1) == sample.labels for predict in found.fold_predictors])
    unseen, epoch = folds == np.arange(2)[:, None], found.curves.best_epoch - 1
    assert found.curves.validation_accuracy[epoch] == pytest.approx(right[unseen].mean())
    assert found.curves.training_accuracy[epoch] == pytest.approx(right[~unseen].mean())


def test_the_default_finds_more_of_the_rare_class_than_the_most_probable_label():
    recalls = [
        run(TABLE, algorithm="logistic", **model).document("evaluation")["classes"][1]["recall"]
        for model in ({"decision": "most_probable"}, {}, {"beta": 3})
    ]
    assert recalls[0] < recalls[1] < recalls[2]


def test_a_shuffled_target_shows_no_skill_and_says_so():
    table = crashes(3000).with_columns(fatal=np.random.default_rng(0).permutation(crashes(3000)["fatal"]))
    evaluation = run(table, parameters=QUICK).document("evaluation")
    assert evaluation["roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert evaluation["brier"] == pytest.approx(evaluation["baseline"]["brier"], abs=0.002)
    assert codes(evaluation["findings"]) == ["no_skill"]


def test_oversampling_a_class_earns_noise_no_skill():
    noise = crashes().with_columns(pl.col("fatal").shuffle(0))
    table = pl.concat([noise, *[noise.filter(fatal=1)] * 3])
    evaluation = run(table, algorithm="random_forest", parameters={"n_estimators": 20}).document("evaluation")
    assert {"no_skill", "duplicate_rows"} <= set(codes(evaluation["findings"]))


def test_auto_learns_an_interaction_that_logistic_regression_cannot():
    table = crashes().drop_nulls().with_columns(fatal=(pl.col("speed") > 60) ^ (pl.col("noise") > 0))
    result = run(table, parameters=QUICK)
    assert result.document("evaluation")["roc_auc"] > 0.95
    assert result.document("trials")["data"][0]["roc_auc"] < 0.65


def test_a_split_by_group_exposes_a_model_that_only_remembers_groups():
    fate = np.random.default_rng(0).integers(0, 2, 60)
    table = crashes().with_columns(fatal=fate[crashes()["site"]])
    model = {"features": ["site", "noise"], "categorical": ["site"], "algorithm": "logistic"}
    assert run(table, **model).document("evaluation")["roc_auc"] > 0.95
    assert run(table, **model, split_by="site").document("evaluation")["roc_auc"] < 0.65


def test_awkward_columns_change_nothing():
    table, model = crashes(), {"algorithm": "logistic", "parameters": {"C": 1}}
    awkward = table.with_columns(
        (pl.col("speed") + 1e9).alias("^.*$"),
        pl.col("road").alias("*"),
        constant=3.0,
        empty=pl.lit(None, pl.String),
        unknown=pl.lit(None, pl.Float64),
    )
    features = ["^.*$", "night", "*", "noise", "constant", "empty", "unknown"]
    plain, other = run(table, **model), run(awkward, features=features, **model)
    np.testing.assert_allclose(chances(other, awkward), chances(plain, table), atol=2e-3)


@pytest.mark.parametrize("method", ["random", "bayesian"])
def test_a_search_keeps_its_best_trial_and_leaves_given_parameters_alone(method):
    model = {"algorithm": "random_forest", "parameters": {"n_estimators": 4, "min_samples_leaf": 7}}
    history = run(crashes(), search={"method": method, "trials": 6}, **model).document("trials")
    trials = history["data"]
    assert (history["method"], [trial["number"] for trial in trials]) == (method, [1, 2, 3, 4, 5, 6])
    assert {trial["parameters"]["min_samples_leaf"] for trial in trials} == {7}
    assert len({trial["parameters"]["max_features"] for trial in trials}) == 6
    assert [trial for trial in trials if trial["chosen"]] == [
        min(trials, key=lambda trial: trial["log_loss"])
    ]


def test_progress_only_rises_and_the_longest_seed_is_taken():
    told = []
    run(crashes(), seed=2**53 - 1, progress=lambda *report: told.append(report), parameters=QUICK)
    assert [fraction for _, fraction in told] == sorted(fraction for _, fraction in told)
    assert list(dict(told)) == ["cross_validating", "training", "evaluating"]


@pytest.mark.parametrize(
    ("algorithm", "parameters"),
    [
        ("random_forest", {"n_estimators": 1, "max_features": 500, "bootstrap": False}),
        ("random_forest", {"n_estimators": 2, "min_samples_leaf": 10_000}),
        ("mlp", {"hidden_layer_sizes": 13, "batch_size": 10_000, "max_iter": 1}),
        ("logistic", {"C": 1e-6}),
    ],
)
def test_the_smallest_table_with_extreme_settings_gives_finite_scores(algorithm, parameters):
    table = crashes(30).with_columns(fatal=pl.int_range(30) < 7)
    evaluation = run(table, algorithm=algorithm, parameters=parameters).document("evaluation")
    assert 0 < evaluation["log_loss"] < 3
    assert "few_test_rows" in codes(evaluation["findings"])


def test_a_network_that_blows_up_says_which_setting_to_lower():
    parameters = {"solver": "sgd", "learning_rate_init": 1, "alpha": 1000, "batch_size": 1}
    with pytest.raises(InputError, match="learning_rate_init"):
        run(crashes(), algorithm="mlp", parameters=parameters)

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from harness.real_data import shared_file
from riskfit.analyses.classifiers import replay
from riskfit.analyses.classifiers.checks import check
from riskfit.errors import InputError
from riskfit.tables.reading.formats import read_table
from tests.analyses.classifiers.generated import QUICK, codes, occupants, resolve, run

TABLE = occupants()
WEATHER = ["temperature", "altitude", "wind", "age"]
COARSE = ["light", "road", "surface", "limit", "region", "age", "sex"]
FLAGS = [*(f"flag_{number}" for number in range(20)), "age", "sex"]


def checked(table, features, **model):
    return check(table, resolve(table, features=features, **model).spec, 1)


def divided(accidents, split):
    """The number of accidents that are on both sides of the split or in two folds."""
    places = np.full(len(accidents), -1)
    places[split.training] = split.folds
    return len(set(zip(accidents, places, strict=True))) - len(set(accidents))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("features", "others"),
    [
        (WEATHER, ["accident"]),
        (WEATHER, []),
        ([*WEATHER, "accident"], []),
        (["age", "sex"], ["accident"]),
        (["light", "road", "age"], ["year", "number_in_year"]),
        (["light", "road", "age"], ["person"]),
        (COARSE, []),
        (FLAGS, []),
    ],
)
def test_no_accident_is_divided(features, others, seed):
    table = occupants(seed=seed)
    found = checked(table[[*features, *others, "fatal"]], features)
    assert divided(table["accident"], found.split) == 0
    assert "clustered_rows" in codes(found.findings)


def test_an_id_is_preferred_to_features_and_named():
    [finding] = checked(TABLE[[*WEATHER, "accident", "fatal"]], WEATHER).findings
    assert "match in 'accident'" in finding.detail
    assert "make 250 such clusters" in finding.detail


def test_a_column_named_as_an_accidents_id_needs_no_evidence():
    table = TABLE.with_columns(pl.col("fatal").shuffle(0))[[*WEATHER, "accident", "fatal"]]
    assert checked(table, WEATHER).data.clusters.columns == ["accident"]


def test_accidents_with_very_many_occupants_are_found():
    table = occupants(50, sizes=(30, 120))
    assert divided(table["accident"], checked(table[[*WEATHER, "fatal"]], WEATHER).split) == 0


def independent(world, rng, rows=1500):
    """Some features, and the log odds of rows that are each a case of their own."""
    latent, level = rng.normal(size=rows), rng.integers(0, 40, rows)
    flags = {f"flag_{number}": rng.random(rows) < expit(latent) for number in range(8)}
    exclusive = 4 * (flags["flag_0"] ^ flags["flag_1"]) - 2
    ratings = {f"item_{n}": np.clip((latent + 0.6 * rng.normal(size=rows)).round(), -2, 2) for n in range(6)}
    speed, effect = rng.integers(20, 140, rows), 1.5 * rng.normal(size=40)[level]
    return {
        "category": ({"state": level.astype(str), "region": level % 5, "night": latent > 0}, effect),
        "makes and models": (
            {"type": [f"Make{a} {b % 4}" for a, b in zip(level, speed, strict=True)]},
            effect,
        ),
        "codes": ({"state": level, "speed": speed}, effect),
        "few patterns": (dict(list(flags.items())[:4]), exclusive),
        "interacting flags": (flags, exclusive),
        "ratings": (ratings, 3 * latent),
        "two units": ({"kmh": speed, "mph": (speed / 1.6).round(1)}, (speed - 90) / 8),
        "interacting numbers": ({"a": level // 2, "b": speed // 6}, (level - 20) * (speed - 80) / 120),
    }[world]


@pytest.mark.parametrize(
    "world",
    [
        "category",
        "makes and models",
        "codes",
        "few patterns",
        "interacting flags",
        "ratings",
        "two units",
        "interacting numbers",
    ],
)
def test_rows_that_only_look_alike_are_no_clusters(world):
    for rng in map(np.random.default_rng, range(3)):
        columns, log_odds = independent(world, rng)
        fatal = rng.random(len(log_odds)) < expit(log_odds)
        table = pl.DataFrame(columns | {"fatal": fatal, "deaths": fatal * rng.integers(1, 90, len(fatal))})
        assert checked(table, list(columns)).data.clusters.columns == []


def test_noise_shows_skill_only_if_clusters_are_switched_off():
    model = {"features": WEATHER, "algorithm": "random_forest", "parameters": {"n_estimators": 30}}
    kept, parted = (run(TABLE, **model, clusters=way).document("evaluation") for way in ("auto", "none"))
    assert codes(kept["findings"]) == ["clustered_rows", "no_skill"]
    assert (kept["split"]["method"], parted["split"]["method"]) == ("group", "stratified")
    assert kept["roc_auc"] < 0.63 < 0.72 < parted["roc_auc"]


def test_a_real_cause_is_still_found_with_intervals_that_allow_for_clusters():
    table, model = occupants(wind_matters=True), {"features": WEATHER, "parameters": QUICK}
    kept, parted = (run(table, **model, clusters=way).document("evaluation") for way in ("auto", "none"))
    assert kept["intervals"]["roc_auc"]["lower"] > 0.6
    assert kept["importances"][0]["feature"] == "wind"
    for limits in (lambda found: found["intervals"]["log_loss"], lambda found: found["importances"][0]):
        wide, narrow = (limits(found)["upper"] - limits(found)["lower"] for found in (kept, parted))
        assert wide > 1.2 * narrow


def test_the_caller_can_name_clusters_by_several_columns():
    found = checked(TABLE, WEATHER, clusters=["year", "number_in_year"])
    assert (found.data.clusters.count, divided(TABLE["accident"], found.split), found.findings) == (
        250,
        0,
        [],
    )


def test_a_split_by_time_keeps_clusters_together_in_its_folds():
    table = TABLE.with_columns(year=pl.col("year") > 2003).cast({"year": int})
    assert divided(table["accident"], checked(table, WEATHER, split_by={"time": "year"}).split) == 0


def test_clusters_that_span_a_split_by_time_still_count_once_in_the_intervals():
    table = TABLE.with_columns(reported=pl.int_range(TABLE.height))
    result = run(table, features=WEATHER, algorithm="logistic", split_by={"time": "reported"})
    held_out = table[result.frame("held_out")["row"]]
    assert result.document("evaluation")["split"]["test_clusters"] == held_out["accident"].n_unique()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"clusters": ["acident"]}, "Did you mean 'accident'"),
        ({"clusters": ["accident"], "split_by": "road"}, "Keep one"),
        ({"clusters": ["fatal"]}, "match in 'fatal' stay together"),
    ],
)
def test_clusters_that_cannot_be_used_are_refused(model, words):
    with pytest.raises(InputError, match=words):
        resolve(TABLE, features=WEATHER, **model)


def test_a_replay_keeps_clusters_together_in_its_test_rows_and_folds(monkeypatch):
    learn, score, cross_validate, pools, folded = replay._learn, replay._scores, replay.cross_validate, [], []

    def watch_pool(spec, pool, *rest):
        pools.append(pool)
        return learn(spec, pool, *rest)

    def watch_sides(learnt, of_pool, test):
        assert not set(pools[-1].clusters) & set(test.clusters)
        return score(learnt, of_pool, test)

    def watch_folds(algorithm, sample, folds, *rest):
        folded.append(len(set(zip(sample.clusters, folds, strict=True))) - len(set(sample.clusters)))
        return cross_validate(algorithm, sample, folds, *rest)

    monkeypatch.setattr(replay, "_learn", watch_pool)
    monkeypatch.setattr(replay, "_scores", watch_sides)
    monkeypatch.setattr(replay, "cross_validate", watch_folds)
    curve = run(TABLE, kind="active_learning", features=WEATHER, repeats=2, rounds=2).document(
        "learning_curve"
    )
    assert set(folded) == {0}
    assert "clustered_rows" in codes(curve["findings"])


@pytest.mark.parametrize("absent", [[], ["weight"]])
def test_the_occupants_of_a_real_car_stay_together(absent):
    table = read_table(shared_file("data/nasscds.csv")).table.drop(absent)
    found = checked(table, ["dvcat", "airbag", "seatbelt", "frontal", "ageOFocc", "yearVeh"], target="dead")
    assert divided(table["caseid"] + table["yearacc"].cast(pl.String), found.split) == 0


@pytest.mark.parametrize("target", ["fatal", "severity"])
def test_the_brazilian_occurrences_have_no_clusters(target):
    table = read_table(shared_file("data/cenipa_factors.csv")).table
    flags = [name for name in table.columns if name.startswith("f_")]
    assert checked(table, flags, target=target).data.clusters.columns == []

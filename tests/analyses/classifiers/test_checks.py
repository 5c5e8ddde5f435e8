from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file
from riskfit.analyses.classifiers.checks import check
from riskfit.analyses.classifiers.spec import ByGroup, ByTime
from riskfit.errors import InputError
from riskfit.tables.reading.formats import read_table
from tests.analyses.classifiers.generated import FEATURES, codes, crashes, resolve

TABLE = crashes()
FATAL = TABLE["fatal"].to_numpy()
RNG = np.random.default_rng(5)


def split(table=TABLE, seed=1, **model):
    return check(table, resolve(table, seed, **model).spec, seed).split


def test_a_stratified_split_keeps_each_classs_share_in_the_test_rows_and_the_folds():
    rows = split()
    assert sorted([*rows.training, *rows.test]) == list(range(600))
    assert np.bincount(FATAL[rows.test]) == pytest.approx(np.bincount(FATAL) / 4, abs=0.5)
    assert np.ptp(np.bincount(rows.folds, FATAL[rows.training])) <= 1
    assert set(rows.test) != set(split(seed=2).test)


@pytest.mark.parametrize("seed", range(3))
def test_no_group_is_on_both_sides_or_in_two_folds(seed):
    rows, sites = split(seed=seed, split_by="site"), TABLE["site"].to_numpy()
    assert not set(sites[rows.training]) & set(sites[rows.test])
    assert len(set(zip(sites[rows.training], rows.folds, strict=True))) == len(set(sites[rows.training]))
    assert len(rows.test) == pytest.approx(150, abs=20)


def test_a_split_by_time_tests_on_the_latest_rows():
    rows, years = split(split_by="year"), TABLE["year"].to_numpy()
    assert years[rows.training].max() < years[rows.test].min()
    assert len(rows.test) == pytest.approx(150, abs=20)


def test_two_years_are_enough_for_a_split_by_time():
    table = TABLE.with_columns(year=2020 + (pl.col("year") > 2018))
    assert len(set(split(table, split_by="year").folds)) == 5


def test_a_bare_column_is_resolved_to_a_time_or_a_group():
    table = TABLE.with_columns(day=pl.Series([date(2020, 1, 1) + timedelta(n) for n in range(600)]))
    assert resolve(table, split_by="day").spec.split_by == ByTime(time="day")
    assert resolve(table, split_by="site").spec.split_by == ByGroup(group="site")
    assert resolve(table, split_by={"group": "year"}).spec.split_by == ByGroup(group="year")


@pytest.mark.parametrize(
    ("table", "model", "code", "words"),
    [
        (TABLE.head(20), {}, "too_few_rows", "20 have"),
        (TABLE.with_columns(fatal=pl.lit("no")), {}, "single_class", "'no'"),
        (TABLE.with_columns(fatal=pl.int_range(600) < 4), {}, "class_too_rare", "'true'.*4 rows"),
        (TABLE.with_columns(fatal=pl.col("site") == 3), {"split_by": "site"}, "class_too_rare", "split_by"),
        (
            TABLE.with_columns(fatal=pl.col("year") < 2010),
            {"split_by": "year"},
            "class_too_rare",
            "testing 0",
        ),
        (TABLE.with_columns(site=pl.lit("A")), {"split_by": "site"}, "single_group", "single value"),
        (TABLE, {"target": "risk"}, "too_many_classes", "regression"),
        (TABLE, {"features": ["sped"]}, "unknown_column", "Did you mean 'speed'"),
        (TABLE, {"features": ["speed", "fatal"]}, "target_is_feature", "'fatal'"),
        (TABLE, {"features": ["speed", "speed"]}, "repeated_feature", "'speed'"),
        (TABLE, {"categorical": ["site"]}, "unknown_column", "'site'"),
        (TABLE, {"split_by": "speed"}, "missing_values", "'speed' is empty"),
        (TABLE, {"split_by": {"time": "road"}}, "wrong_type", "'road'"),
        (TABLE.with_columns(pl.col("fatal").shift(2)), {}, "missing_values", "2 rows .first in row 1"),
        (TABLE.with_columns(night=True), {"features": ["night"]}, "no_usable_features", "constant"),
        (
            TABLE,
            {"algorithm": "mlp", "parameters": {"n_estimators": 9}},
            "invalid_parameter",
            "random_forest",
        ),
    ],
)
def test_what_cannot_be_trained_is_refused_with_its_cause(table, model, code, words):
    with pytest.raises(InputError, match=words) as refusal:
        resolve(table, **model)
    assert refusal.value.code == code


def test_rows_without_a_target_can_be_dropped_and_are_counted():
    [finding] = resolve(TABLE.with_columns(pl.col("fatal").shift(2)), missing="drop").findings
    assert (finding.code, "2 rows" in finding.detail) == ("rows_dropped", True)


@pytest.mark.parametrize(
    ("values", "severity"),
    [
        (TABLE["severity"], "critical"),
        (FATAL * RNG.integers(1, 200, 600), "critical"),
        (-FATAL + RNG.random(600) / 2, "critical"),
        (FATAL ^ (np.arange(600) < 3), "critical"),
        ([f"cause {n}" if died else None for n, died in enumerate(FATAL)], "critical"),
        ([0.1 * n if died else None for n, died in enumerate(FATAL)], "critical"),
        ([f"R-{n}" for n in range(600)], "warning"),
        (RNG.permutation(600) + 7000, "warning"),
        (np.cumsum(RNG.integers(5, 900, 600)), "warning"),
    ],
)
def test_a_giveaway_or_an_id_gets_the_finding_leakage(values, severity):
    table = TABLE.with_columns(extra=pl.Series(values))
    [finding] = resolve(table, features=[*FEATURES, "extra"]).findings
    assert (finding.code, finding.severity, "'extra'" in finding.detail) == ("leakage", severity, True)


def test_a_feature_that_gives_away_one_class_of_several_is_leakage():
    assert codes(resolve(TABLE, target="severity", features=["speed", "fatal"]).findings) == ["leakage"]


def test_strong_features_and_measurements_with_no_ties_are_not_leakage():
    table = TABLE.with_columns(cost=RNG.integers(0, 10**7, 600), traffic=RNG.integers(0, 6000, 600))
    assert resolve(table, features=[*FEATURES, "risk", "site", "year", "cost", "traffic"]).findings == []


@pytest.mark.parametrize("name", ["report_no", "Case Number", "eventId"])
def test_scattered_numbers_that_are_named_like_an_id_are_one(name):
    table = TABLE.with_columns(pl.Series(name, RNG.integers(10**6, 10**7, 600)))
    assert codes(resolve(table, features=[*FEATURES, name]).findings) == ["leakage"]


def test_copies_of_a_row_stay_on_one_side_and_in_one_fold():
    doubled = pl.concat([TABLE, TABLE])
    rows = split(doubled)
    assert not set(rows.training % 600) & set(rows.test % 600)
    assert len(set(zip(rows.training % 600, rows.folds, strict=True))) == len(rows.training) / 2
    assert codes(resolve(doubled).findings) == ["duplicate_rows"]
    assert resolve(doubled, split_by="site").findings == []


def test_copies_that_a_chosen_split_parts_are_noticed():
    doubled = pl.concat([TABLE, TABLE]).with_columns(case=pl.int_range(1200))
    [finding] = resolve(doubled, split_by="case").findings
    assert "exact copy among the training rows" in finding.detail


def test_copies_do_not_make_a_rare_class_common_enough_to_split():
    table = pl.concat([TABLE.filter(fatal=0), *[TABLE.filter(fatal=1).head(2)] * 20])
    with pytest.raises(InputError, match="too few distinct rows"):
        resolve(table)


def test_a_word_among_numbers_does_not_turn_them_into_categories_unasked():
    table = TABLE.with_columns(site=TABLE["site"].cast(pl.String).scatter(5, "6o"))
    with pytest.raises(InputError, match=r"'site' is mostly numbers, but row 6 holds '6o'"):
        resolve(table, features=["speed", "site"])
    assert "6o" in resolve(table, features=["speed", "site"], categorical=["site"]).inputs[1].levels


def test_only_severity_and_the_occurrence_number_leak_in_the_brazilian_data():
    table = read_table(shared_file("data/cenipa_factors.csv")).table
    findings = resolve(table, features=[name for name in table.columns if name != "fatal"]).findings
    assert [finding.detail.split("'")[1] for finding in findings] == ["occurrence", "severity"]


def test_zero_is_one_class_whatever_its_sign():
    table = TABLE.with_columns(fatal=(pl.col("fatal") + RNG.uniform(-0.2, 0.2, 600)).round())
    assert check(table, resolve(table).spec, 1).data.classes == ["0", "1"]

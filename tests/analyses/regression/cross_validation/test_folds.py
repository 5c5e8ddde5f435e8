import numpy as np
import polars as pl
import pytest
from scipy.stats import hypergeom

from riskfit.analyses.regression.cross_validation.folds import CrossValidationSpec, deal
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec

TABLE = pl.DataFrame({"y": [0, 1, 2, 0, 3, 1], "w": [1, 50, 3, 0, 7, 2], "g": list("cacbbd")})


def dealt(table=TABLE, **options):
    built = build_design(table, RegressionSpec(formula="y | weights(w) ~ 1", family="poisson"))
    return deal(table, built.observations, CrossValidationSpec(parent="", **options))


def test_the_folds_are_even_and_each_observation_of_a_weighted_row_is_left_out_once():
    folds = dealt(folds=4)
    held = np.array([folds.held_out(fold) for fold in range(4)])
    assert held.sum(axis=0).tolist() == [1, 50, 3, 7, 2]
    assert np.ptp(held.sum(axis=1)) == 1
    assert folds.first.tolist() == (held > 0).argmax(axis=0).tolist()


@pytest.mark.parametrize("weight", [20, 10**8])
def test_weighted_rows_are_split_as_unevenly_as_rows_that_are_written_out(weight):
    folds = dealt(pl.DataFrame({"y": np.arange(2000) % 7, "w": weight}), folds=5)
    held = np.array([folds.held_out(fold) for fold in range(5)])
    assert (held.sum(axis=0) == weight).all()
    assert held.var(axis=1) == pytest.approx(
        [hypergeom.var(2000 * weight, weight, 400 * weight)] * 5, rel=0.1
    )


def test_a_group_is_left_out_whole_whatever_it_is_called():
    folds = dealt(folds=2, by="g")
    assert folds.first[0] == folds.first[2]
    assert folds.held_out(folds.first[1])[1] == 50
    assert (
        dealt(TABLE.with_columns(g=pl.Series([1, 9, 1, 5, 5, 3])), folds=2, by="g").digest() == folds.digest()
    )


def test_a_column_whose_name_looks_like_a_pattern_gives_the_same_folds():
    assert dealt(TABLE.rename({"g": "^g$"}), folds=2, by="^g$").digest() == dealt(folds=2, by="g").digest()


def test_the_seed_changes_the_folds_unless_each_group_has_its_own():
    assert dealt(folds=4).digest() == dealt(folds=4).digest() != dealt(folds=4, seed=1).digest()
    assert dealt(folds=4, by="g", seed=1).digest() == dealt(folds="loo", by="g").digest()

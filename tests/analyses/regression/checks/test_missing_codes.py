import numpy as np
import polars as pl
import pytest

from riskfit.analyses.regression.checks.missing_codes import missing_codes

RANDOM = np.random.default_rng(0)
AGES = RANDOM.integers(16, 91, 2000)


def codes(values):
    return [code for each in missing_codes(pl.DataFrame({"x": values}), ["x"]) for code in each.codes]


@pytest.mark.parametrize(
    ("ordinary", "coded"),
    [
        (AGES, [999]),
        (AGES, [998] * 9 + [999] * 30),
        (AGES, [-1] * 40 + [99] * 200),
        (RANDOM.choice([20, 30, 50, 70], 500), [-1] * 5),
        (RANDOM.integers(1, 5, 500), [9] * 20),
        (RANDOM.normal(25, 4, 500).round(1), [99.9] * 4),
    ],
)
def test_a_code_for_unknown_is_told_from_the_values(ordinary, coded):
    assert codes(np.r_[ordinary, coded]) == sorted(set(coded))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.integers(0, 100, 3000),
        RANDOM.integers(1, 10, 500),
        RANDOM.integers(-1, 2, 500),
        RANDOM.integers(-9, 30, 500),
        np.r_[RANDOM.poisson(1.5, 500).clip(max=6), 9],
        RANDOM.choice([40, 48, 56, 88], 500),
        np.r_[RANDOM.integers(0, 20, 500), 99],
        RANDOM.integers(1980, 2000, 500),
    ],
)
def test_real_values_that_look_like_codes_are_left_alone(values):
    assert not codes(values)

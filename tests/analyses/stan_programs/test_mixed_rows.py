"""A prediction is refused where a row's answer depends on the others, however the program comes by that."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.stan_programs.mixed_rows import differ
from riskfit.errors import InputError
from tests.analyses.stan_programs.asking import checked, fitted, predicted

CODE = (Path(__file__).parent / "rows.stan").read_text()
MODES = {"plain": 0, "lag": 1, "algebra": 2, "reduce_sum": 3, "element": 4, "row_number": 5, "largest": 6}
NEW = pl.DataFrame({"site": ["b"], "x": [1.3]})


@cache
def job(mode="plain", group_mode="plain", rows=60, level=-0.5):
    generator = np.random.default_rng(1)
    x, site = generator.uniform(0, 2, rows), np.arange(rows) % 4
    y = generator.poisson(np.exp(0.8 * x + 0.3 * site + level))
    table = pl.DataFrame({"site": np.array(list("abcd"))[site], "x": x, "w": site, "y": y})
    data = {"g": "site", "x": "x", "w": "w", "y": "y", "x_new": [0]}
    return fitted(checked(CODE), table, data=data | {"mode": MODES[mode], "group_mode": MODES[group_mode]})


def refusal(*given, **options):
    with pytest.raises(InputError) as raised:
        predicted(*given, **options)
    assert raised.value.code == "depends_on_other_rows"
    return raised.value.detail


@pytest.mark.parametrize(
    ("mode", "variable"),
    [("lag", "mu"), ("algebra", "y_rep"), ("reduce_sum", "total"), ("element", "mu"), ("row_number", "mu")],
)
def test_new_rows_are_refused_where_the_others_matter(mode, variable):
    assert "changes with the other rows" in refusal(job(mode), NEW, variable=variable)


def test_a_summary_that_the_new_rows_would_not_move_is_found_too():
    assert "changes with the other rows" in refusal(job("largest"), NEW, variable="y_rep")


def test_a_small_move_in_a_rare_event_is_found_too():
    near_the_mean = NEW.with_columns(x=1.1)
    assert "changes with" in refusal(job("algebra", rows=600, level=-3.5), near_the_mean, variable="y_rep")


@pytest.mark.parametrize("variable", ["y_rep", "both", "total"])
def test_rows_that_stand_alone_are_predicted(variable):
    a, b, c = (job().results.frame("draws")[name].to_numpy() for name in "abc")
    found = predicted(job(), NEW, variable=variable).data[-1]
    assert found.mean == pytest.approx(np.exp(a + 1.3 * b + c).mean(), rel=0.1 * (variable == "y_rep") + 1e-9)


def test_other_values_for_the_fitted_rows_keep_their_numbers_but_not_their_mean():
    assert len(predicted(job("row_number"), data={"x": "x + 1", "w": "2 * w"}).data) == 60
    assert "changes with the other rows" in refusal(job("algebra"), data={"x": "x + 1"})
    assert "changes with the other rows" in refusal(job("plain", "algebra"), data={"w": "w + 1"})


def test_a_total_of_rows_that_are_not_stored_is_refused():
    assert "all the rows of" in refusal(job(), NEW, variable="unseen")


def test_the_fitted_rows_and_variables_of_their_own_may_be_a_series():
    stored = job("lag").results.frame("draws")
    assert predicted(job("lag")).data[5].mean == pytest.approx(stored["mu[6]"].mean())
    ahead = predicted(job("lag"), data={"x_new": [2, 0]}).data
    assert ahead[1].mean == pytest.approx((stored["a"] + 2 * stored["b"]).mean())


def test_chance_is_no_difference_and_a_small_shift_or_spread_is():
    generator = np.random.default_rng(2)

    def run(shift=0, spread=1):
        return shift + spread * generator.normal(size=(100, 4, 250))

    assert not any(differ(run(), run()) for _ in range(30))
    assert differ(run(), run(shift=0.1 * generator.choice([-1, 1], (100, 1, 1))))
    assert differ(run(), run(spread=1.2))

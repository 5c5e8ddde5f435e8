import json

import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.listing import as_content
from riskfit.records import json_parts
from tests.analyses.regression.invented import invent, of_family, table

# More rows than one chunk holds. Each is there twice, with another limit.
ROWS = pl.concat([table(75, seed=3)] * 2).with_columns(limit=np.random.default_rng(1).integers(0, 3, 150))
OWN = {"direction": "at_least", "column": "limit"}


def draws_of(predictions):
    return np.array([each.draws for each in predictions])


def test_the_draws_are_in_the_order_of_the_parameters_draws():
    fit = of_family("poisson")
    effects = fit.draws.of([f"r_g[{label},Intercept]" for label in ROWS["g"]])
    rates = np.exp(fit["b_Intercept"] + np.outer(ROWS["x"], fit["b_x"]) + effects)
    assert np.allclose(draws_of(fit.predict(ROWS, type="rate", draws=True)), rates)
    assert np.allclose(draws_of(fit.predict(ROWS, type="rate", draws=100)), rates[:, ::40])
    total = fit.predict(ROWS, aggregate="sum", draws=10**6)
    assert np.allclose(draws_of(total), ROWS["t"].to_numpy() @ rates)


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "cumulative"])
@pytest.mark.parametrize("type", ["mean", "outcome"])
def test_every_figure_is_of_the_draws_that_are_given(family, type):
    found = of_family(family).predict(ROWS, type=type, draws=True, threshold=OWN, quantiles=[0.3])
    draws = draws_of(found)
    assert [each.mean for each in found] == pytest.approx(draws.mean(axis=1))
    passed = draws >= ROWS["limit"].to_numpy()[:, None]
    assert [each.p_threshold for each in found] == pytest.approx(passed.mean(axis=1))


@pytest.mark.parametrize("family", ["bernoulli", "cumulative"])
def test_an_exact_outcome_is_held_against_its_own_limit(family):
    fit = of_family(family)
    own = fit.predict(ROWS, type="outcome", threshold=OWN)
    shared = [
        fit.predict(ROWS, type="outcome", threshold={"direction": "at_least", "value": v}) for v in range(3)
    ]
    expected = [shared[limit][row].p_threshold for row, limit in enumerate(ROWS["limit"])]
    assert [each.p_threshold for each in own] == pytest.approx(expected)


@pytest.mark.parametrize("type", ["mean", "rate", "outcome"])
@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_a_totals_limit_is_totalled_as_its_predictions_are(type, aggregate):
    fit = invent("y | weights(w) ~ x + offset(log(t))", "poisson")
    rows = ROWS.with_columns(limit=fit.means(ROWS, type=type) * np.random.default_rng(2).normal(1, 0.1, 150))
    for total in fit.predict(rows, type=type, aggregate=aggregate, by="f", draws=True, threshold=OWN):
        own = rows.filter(f=total.by["f"])
        weights = own["w"] * own["t"] if (type, aggregate) == ("rate", "sum") else own["w"]
        limit = own["limit"].dot(weights) / (weights.sum() if type == "rate" or aggregate == "mean" else 1)
        assert 0.05 < total.p_threshold < 0.95
        assert total.p_threshold == pytest.approx(np.mean(np.array(total.draws) >= limit))


@pytest.mark.parametrize("direction", ["above", "at_least", "below", "at_most"])
def test_an_average_of_counts_ties_with_its_limit_where_their_sum_does(direction):
    fit, asked = of_family("poisson"), {"type": "outcome", "threshold": OWN | {"direction": direction}}
    rows = ROWS[:7].with_columns(limit=fit.means(ROWS[:7]).round())
    [summed], [averaged] = (fit.predict(rows, aggregate=how, **asked) for how in ("sum", "mean"))
    assert summed.p_threshold == averaged.p_threshold


def test_a_draw_that_overflows_is_written_as_null():
    answer = invent("y ~ x", "poisson", fixed={"b_x": 1}).answer([{"x": 1e4}], draws=2)
    assert json.loads(b"".join(json_parts(as_content(answer))))["data"][0]["draws"] == [None, None]


@pytest.mark.parametrize(
    ("limits", "message"), [([1, None], "missing in row 2"), (["1", "high"], "not a number in row 2")]
)
def test_a_limit_that_is_no_number_is_refused(limits, message):
    with pytest.raises(InputError, match=message):
        of_family("poisson").predict(ROWS[:2].with_columns(limit=pl.Series(limits)), threshold=OWN)


def test_too_many_draws_are_refused_with_the_number_that_fits():
    with pytest.raises(InputError, match='"draws": 2500'):
        of_family("poisson").predict(table(2000), draws=True)

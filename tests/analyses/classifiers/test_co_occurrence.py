from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor

from riskfit.analyses.classifiers.co_occurrence import CoOccurrenceQuestion, co_occurrence
from riskfit.errors import InputError
from tests.analyses.classifiers.generated import codes


def investigated(thoroughness, rows=2000, factors=30):
    """Unrelated factors, of which a thorough investigation finds more. Only f1 tends to follow f0."""
    rng = np.random.default_rng(1)
    odds = np.linspace(-1, -5, factors) + thoroughness * rng.normal(size=(rows, 1))
    flags = rng.random((rows, factors)) < expit(odds)
    flags[:, 1] |= flags[:, 0] & (rng.random(rows) < 0.4)
    return pl.DataFrame(flags, [f"f{place}" for place in range(factors)])


def answer(table, factors=None):
    return co_occurrence(table, CoOccurrenceQuestion(factors=factors or table.columns))


def test_each_figure_is_that_of_the_pairs_own_tables():
    table = investigated(1, factors=6)
    for pair in answer(table).data:
        one, other = table[pair.first].to_numpy(), table[pair.second].to_numpy()
        cells = stats.contingency.crosstab(one, other).count
        exact = stats.contingency.odds_ratio(cells).confidence_interval()
        assert pair.rows == cells[1, 1]
        assert pair.expected == pytest.approx(stats.contingency.expected_freq(cells)[1, 1])
        assert pair.correlation == pytest.approx(stats.pearsonr(one, other).statistic)
        assert exact.low < pair.odds_ratio < exact.high
        assert cells.min() < 20 or (pair.lower, pair.upper) == pytest.approx(tuple(exact), rel=0.1)


def test_the_adjusted_count_is_that_of_a_log_linear_model_of_factors_and_totals():
    table = investigated(1, factors=5).with_columns(twin=pl.col("f2").reverse())
    patterns = np.array(list(product([0, 1], repeat=6)))
    seen = np.bincount(table.to_numpy() @ 2 ** np.arange(6)[::-1], minlength=64)
    terms = np.column_stack([patterns, np.eye(7)[patterns.sum(axis=1)]])
    model = PoissonRegressor(alpha=0, fit_intercept=False, tol=1e-9, max_iter=2000).fit(terms, seen)
    joint = patterns.T * model.predict(terms) @ patterns
    for pair in answer(table).data:
        places = table.columns.index(pair.first), table.columns.index(pair.second)
        assert pair.adjusted_expected == pytest.approx(joint[places], abs=0.02)


def test_among_hundreds_of_pairs_only_the_real_one_is_linked():
    linked = [(pair.first, pair.second, pair.link) for pair in answer(investigated(0)).data if pair.link]
    assert linked == [("f0", "f1", "together")]


def test_thorough_investigations_link_many_pairs_until_they_are_allowed_for():
    pairs = answer(investigated(1, rows=20_000)).data
    assert sum(pair.link == "together" for pair in pairs) > 100
    assert [(pair.first, pair.second) for pair in pairs if pair.adjusted_link] == [("f0", "f1")]


def test_a_factor_may_have_several_columns_and_one_never_cited_has_no_pair():
    table = pl.DataFrame(
        {"a": [1, 0, 0, 0] * 10, "b": ["x", "x", None, None] * 10, "c": [0, 0, 1, 1] * 10, "d": 0}
    )
    found = answer(table, {"crew": ["a", "b"], "weather": "c", "birds": "d"})
    [pair] = found.data
    assert found.factors == {"crew": 20, "weather": 20, "birds": 0}
    assert (pair.rows, pair.correlation, pair.link) == (0, pytest.approx(-1), "apart")
    assert codes(found.findings)[1:] == ["missing_flags", "constant_factors"]


@pytest.mark.parametrize(
    ("factors", "code"),
    [
        (["a", "age"], "not_a_flag"),
        (["a", "a"], "too_few_factors"),
        ({"x": "a", "y": ["a"]}, "shared_column"),
    ],
)
def test_what_makes_no_pair_of_flags_is_refused(factors, code):
    with pytest.raises(InputError) as refusal:
        answer(pl.DataFrame({"a": [0, 1], "age": [30, 40]}), factors)
    assert refusal.value.code == code

import re

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from riskfit.analyses.hypotheses import HypothesisOptions, hypotheses
from riskfit.errors import InputError
from riskfit.jobs import Result
from tests.analyses.regression.asking import assert_describes

NAMES = ["b_x", "b_type[a = b]:log(t)", "r_site[R-1,Intercept]"]
X, TYPE, SITE = np.random.default_rng(0).normal(0.2, 0.3, (3, 40_000))
STORED = Result(
    {"summary": {"parameters": [{"name": name} for name in NAMES]}, "diagnostics": {"findings": []}},
    {"draws": pl.DataFrame(dict(zip(NAMES, (X, TYPE, SITE), strict=True)))},
)
NORMAL = stats.norm(0.2, 0.3)


def weighed(text, **options):
    return hypotheses(STORED, HypothesisOptions(hypotheses=[text], **options)).data[0]


def test_the_probability_is_the_share_of_draws_and_the_estimate_is_left_minus_right():
    found = weighed("exp(b_x) > 1.2")
    assert found.probability == pytest.approx(NORMAL.sf(np.log(1.2)), abs=0.01)
    assert_describes(found.estimate, np.exp(X) - 1.2)
    assert_describes(found.left, np.exp(X))
    found = weighed("(inv_logit(b_x + r_site[R-1,Intercept]) <= 2 * b_type[a = b]:log(t))")
    assert found.probability == np.mean(expit(X + SITE) <= 2 * TYPE)


def test_joined_comparisons_have_a_probability_alone():
    found = weighed("b_x > 0 and r_site[R-1,Intercept] < 0")
    assert (found.probability, found.estimate) == (np.mean((X > 0) & (SITE < 0)), None)


def test_equality_is_the_probability_of_the_region_of_practical_equivalence():
    inside = NORMAL.cdf(0.1) - NORMAL.cdf(-0.1)
    assert weighed("b_type[a = b]:log(t) = 0", rope=0.1).probability == pytest.approx(inside, abs=0.01)
    assert weighed("b_x != 0", rope=0.1).probability == pytest.approx(1 - inside, abs=0.01)
    assert weighed("b_x == 0.5", rope=[-0.2, 0.1]).probability == np.mean((X >= 0.3) & (X <= 0.6))
    assert weighed("b_x > 0", rope=0.1).p_rope == np.mean(abs(X) <= 0.1)


@pytest.mark.parametrize(
    ("text", "options", "named"),
    [
        ("b_x = 0", {}, "practical equivalence"),
        ("exp(b_x) = 1", {"rope": [0.9, 1.1]}, "left side minus the right"),
        ("b_x = 0 or b_x > 1", {"rope": 0.1}, "exact equality"),
        ("x < 0", {}, "Did you mean 'b_x'"),
        ("r_site[R-2,Intercept] < 0", {}, "no parameter 'r_site[R-2,Intercept]'"),
        ("chain < 2", {}, "no parameter 'chain'"),
        ("1 < 2", {}, "names no parameter"),
        ("b_x", {}, "compares numbers"),
        ("b_x < 'a'", {}, "a number is needed"),
        ("0 < b_x < 1", {}, "joining comparisons with and"),
        ("log(b_x) < 0", {}, "undefined in some draws"),
        ("exp(9000 * b_x) > exp(8000 * b_x)", {}, "too large to hold"),
        ("open(b_x) < 0", {}, "not a function"),
        ("", {}, "ends too soon"),
    ],
)
def test_a_bad_hypothesis_names_its_cause(text, options, named):
    with pytest.raises(InputError, match=re.escape(named)) as raised:
        weighed(text, **options)
    assert raised.value.pointer in ("/hypotheses/0", "/rope")

import math

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.stan_programs.data import bind
from riskfit.analyses.stan_programs.result import fingerprint, labels_of
from riskfit.analyses.stan_programs.spec import StanSpec
from riskfit.errors import InputError
from riskfit.jobs import Sampler
from riskfit.posterior.loo import digest
from tests.analyses.stan_programs.asking import NO_TABLE, checked, resolved

TABLE = pl.DataFrame(
    {
        "site": ["b", "a", "c", "a"],
        "other": ["d", "a", "b", "c"],
        "code": [30, 4, 100, 4],
        "area": [2.0, 1.0, 3.0, 1.0],
        "x": [1.0, 2.0, 3.0, 6.0],
        "count": [0, 2, 5, 1],
        "gappy": [1, None, 2, None],
        "typed": ["3", "5", "unknown", "1"],
        "severity": ["minor", "fatal", "serious", "minor"],
    }
)
GROUPED = "int N; int J; array[N] int<lower=1, upper=J> g;"


def program(data, rest="parameters { real a; }"):
    return checked(f"data {{ {data} }} {rest}")


def values(data, table=TABLE, indices=None, **entries):
    return {
        name: np.array(value).tolist()
        for name, value in bind(program(data), entries, indices or {}, table).values.items()
    }


def test_columns_become_arrays_and_matrices_and_their_sizes_follow():
    found = values(
        "int N; int K; matrix[N, K] X; array[N] int y; real m; int total;",
        X=["1", "scale(x)"],
        y="count > 1",
        m="mean(x)",
        total="sum(count)",
    )
    assert (found["N"], found["K"], found["y"], found["m"], found["total"]) == (4, 2, [0, 1, 1, 0], 3, 8)
    assert np.array(found["X"]) == pytest.approx(
        np.column_stack([np.ones(4), (TABLE["x"] - 3) / TABLE["x"].std()])
    )


def test_labels_become_indices_in_order_and_numbers_do_so_only_as_a_factor():
    assert values(GROUPED, g="site") == {"N": 4, "J": 3, "g": [2, 1, 3, 1]}
    assert values(GROUPED, g="factor(code)")["g"] == [2, 1, 3, 1]
    assert values(GROUPED, g="code", J="max(code)", N="count()") == {"N": 4, "J": 100, "g": [30, 4, 100, 4]}
    assert values(GROUPED, g="site", indices={"g": ["c", "unseen", "b", "a"]}) == {
        "N": 4,
        "J": 4,
        "g": [3, 4, 1, 4],
    }


def test_variables_with_one_upper_bound_share_their_labels_and_others_get_a_warning():
    shared = values(f"{GROUPED} array[N] int<lower=1, upper=J> h;", g="other", h="site")
    assert (shared["J"], shared["g"], shared["h"]) == (4, [4, 1, 2, 3], [2, 1, 3, 1])
    apart = resolved(
        program("int N; array[N] int g; array[N] int h;"), TABLE, data={"g": "other", "h": "site"}
    )
    assert [each.code for each in apart.findings] == ["separate_indices"]


def test_nested_labels_that_would_join_alike_stay_apart():
    table = pl.DataFrame({"outer": ["a:b", "a", "a"], "inner": ["c", "b:c", "b:c"]})
    assert values(GROUPED, table, g="factor(outer, inner)") == {"N": 3, "J": 2, "g": [2, 1, 1]}


def test_a_variable_sized_by_labels_takes_each_labels_own_value():
    assert values(f"{GROUPED} vector[J] size_of;", g="site", size_of="area")["size_of"] == [1, 2, 3]


def test_indices_are_turned_back_into_labels():
    rest = "parameters { vector[J] a; matrix[2, J] b; vector[N] c; array[J] complex z; }"
    columns = ["a.1", "a.3", "b.2.1", "c.1", "z.2.imag"]

    def labels(data, **entries):
        return labels_of(program(data, rest), bind(program(data, rest), entries, {}, TABLE), columns)

    expected = {"a[1]": "a[a]", "a[3]": "a[c]", "b[2,1]": "b[2,a]", "z[2].imag": "z[b].imag"}
    assert labels(GROUPED, g="site") == expected
    assert labels("int N; int J; array[N] int g;", g="site", J="distinct(site)") == expected
    assert labels(GROUPED, g="factor(code)")["a[1]"] == "a[g=4]"


def test_plain_json_needs_no_dataset():
    data = (
        "int N; int K; matrix[N, K] X; vector[0] none; matrix[0, K] empty; real top; real r; complex z; "
        "array[2] real v;"
    )
    found = values(
        data,
        NO_TABLE,
        X=[[1, 2.5], [3, True], [5, 6]],
        empty=[],
        top="Inf",
        r="log(0.5)",
        z=[1, 2],
        v=["-inf", 1],
    )
    assert (found["N"], found["K"], found["none"], found["top"]) == (3, 2, [], math.inf)
    assert (found["r"], found["v"]) == (math.log(0.5), [-math.inf, 1])


def test_a_size_that_only_stan_can_work_out_is_left_to_it():
    assert values("int N; vector[choose(N, 2)] v;", N=3, v=[1, 2])["v"] == [1, 2]


RAGGED = "int J; array[J] int n; vector[sum(n)] y;"
TUPLES = "array[2] tuple(real<lower=0>, array[2] int) t;"


@pytest.mark.parametrize(
    ("data", "entries", "code", "words"),
    [
        ("int N;", {"n": 1}, "unknown_variable", "Did you mean 'N'?"),
        ("int N; vector[N] y;", {}, "missing_variable", "needs y (vector[N]) and N (int)"),
        (GROUPED, {"g": "code"}, "missing_variable", "factor(x)"),
        ("int N;", {"N": 1.5}, "wrong_type", "it is 1.5"),
        ("int N;", {"N": 2**31}, "wrong_type", "within ±2,147,483,647"),
        ("real r;", {"r": 10**400}, "wrong_type", "too large"),
        ("int N;", {"N": [1]}, "wrong_size", "a list of numbers, not a number"),
        ("int N;", {"N": {"a": 1}}, "wrong_type", "Give numbers"),
        ("int N;", {"N": "count"}, "wrong_size", "differs from row to row"),
        ("int N;", {"N": ["count"]}, "wrong_size", "one value for each row"),
        ("vector[2] y;", {"y": [1, None]}, "wrong_type", "holds null"),
        ("vector[2] y;", {"y": [1, "2"]}, "wrong_type", "holds '2'"),
        ("matrix[2, 2] y;", {"y": [[1, 2], [3]]}, "wrong_size", "rows differ in length"),
        ("matrix[2, 3] y;", {"y": [[1, 2], [3, 4]]}, "wrong_size", "in dimension 2 is 2, where 3"),
        ("int N; vector[N] y;", {"N": 3, "y": "x"}, "wrong_size", "is 4, where N = 3"),
        (RAGGED, {"n": [2, 1], "y": [1, 2]}, "wrong_size", "sum(n) = 3"),
        ("array[4] int y;", {"y": "x / 2"}, "wrong_type", "y[1] is 0.5"),
        ("array[4] int<lower=1> y;", {"y": "count"}, "out_of_bounds", "y[1] is 0, which is below 1"),
        (
            "array[2] int n; array[2] int<upper=n> y;",
            {"n": [3, 4], "y": [3, 5]},
            "out_of_bounds",
            "y[2] is 5, which is above 4",
        ),
        ("real<lower=0> r;", {"r": "NaN"}, "out_of_bounds", "it is nan"),
        ("simplex[2] p;", {"p": [0.5, 0.6]}, "out_of_bounds", "sum to 1"),
        ("cov_matrix[2] S;", {"S": [[1, 2], [2, 1]]}, "out_of_bounds", "positive definite"),
        ("complex z;", {"z": [1, 2, 3]}, "wrong_size", "[real, imaginary]"),
        (TUPLES, {"t": [[1, [1, 2]], {"1": -1, "2": [1, 2]}]}, "out_of_bounds", "below 0"),
        (TUPLES, {"t": [[1, [1, 2]]]}, "wrong_size", "is 1, where 2"),
        (TUPLES, {"t": [1, 2]}, "wrong_type", "tuple's 2 parts"),
        ("vector[4] y;", {"y": "gappy"}, "missing_values", "2 rows, the first being row 2"),
        ("vector[4] y;", {"y": "cuont"}, "unknown_column", "Did you mean 'count'?"),
        ("vector[4] y;", {"y": "site"}, "wrong_type", "is text"),
        ("array[4] int<lower=0> y;", {"y": "typed"}, "wrong_type", "row 3 holds 'unknown'"),
        ("array[4] int<lower=0, upper=1> y;", {"y": "severity"}, "out_of_bounds", "above 1"),
        (
            f"{GROUPED} vector[J] v;",
            {"g": "site", "v": "x"},
            "wrong_size",
            "rows 2 and 4 give different values for 'a'",
        ),
    ],
)
def test_data_that_do_not_fit_are_refused_with_the_place(data, entries, code, words):
    with pytest.raises(InputError) as raised:
        values(data, **entries)
    assert raised.value.code == code
    assert words in raised.value.detail
    assert raised.value.pointer.startswith("/data")


def test_count_is_said_to_take_no_argument():
    with pytest.raises(InputError, match="takes 0 arguments, not 1"):
        values(GROUPED, g="site", N="count(site)")


def test_an_expression_needs_a_dataset():
    for data, entry in (("vector[2] y;", "x"), ("vector[2] y;", "1"), ("int y;", "count()")):
        with pytest.raises(InputError, match="Add `dataset`"):
            values(data, NO_TABLE, y=entry)


def test_the_alphabet_is_not_taken_for_the_order_of_an_ordered_outcome():
    ordered = program(
        GROUPED, "parameters { ordered[J - 1] c; } model { for (n in 1:N) g[n] ~ ordered_logistic(0, c); }"
    )
    with pytest.raises(InputError, match="from lowest to highest"):
        resolved(ordered, TABLE, data={"g": "severity"})
    levels = ["minor", "serious", "fatal"]
    assert resolved(ordered, TABLE, data={"g": "severity"}, indices={"g": levels}).inputs[0].levels == levels
    with pytest.raises(InputError, match="Row 2 has the label 'fatal'"):
        resolved(ordered, TABLE, data={"g": "severity"}, indices={"g": levels[:2]})


def test_output_past_the_limit_and_bad_starting_values_are_refused_before_queueing():
    wide = program("int N;", "parameters { real<lower=0> a; } generated quantities { matrix[N, N] m; }")
    with pytest.raises(InputError, match="4,000 draws of 1,000,001 values"):
        resolved(wide, data={"N": 1000}, sampler=Sampler())
    for inits, pointer in (({"a": -1}, "/options/inits/a"), ({"b": 1}, "/options/inits")):
        with pytest.raises(InputError) as raised:
            resolved(wide, data={"N": 1}, options={"inits": inits})
        assert raised.value.pointer == pointer


@pytest.mark.parametrize(
    ("score", "outcome"),
    [
        ("normal_lpdf(y[n] | a * x[n], 1)", "y"),
        ("y[n] > 0 ? normal_lpdf(y[n] | a, 1) : normal_lcdf(0 | a, 1)", "y"),
        ("normal_lpdf(log(y[n]) | a, 1)", None),
        ("normal_lpdf(y[n] | a, 1) + normal_lpdf(x[n] | a, 1)", None),
    ],
)
def test_the_outcome_is_read_from_log_lik_only_where_it_is_plain(score, outcome):
    rest = (
        f"parameters {{ real a; }} generated quantities "
        f"{{ vector[N] log_lik; for (n in 1:N) log_lik[n] = {score}; }}"
    )
    found = resolved(program("int N; vector[N] x; vector[N] y;", rest), TABLE, data={"x": "x", "y": "count"})
    assert found.spec.outcome == outcome
    assert [each.code for each in found.findings] == ([] if outcome else ["unknown_outcome"])


@pytest.mark.parametrize(
    ("declared", "density", "entry", "coded"),
    [
        ("array[4] int y;", "ordered_logistic_lpmf(y[1] | 0, [0, 1]')", "severity", [1, 0, 2, 0]),
        ("array[4] int y;", "ordered_logistic_lpmf(y[1] | 0, [0, 1]')", [2, 1, 3, 1], [1, 0, 2, 0]),
        ("array[4] int y;", "poisson_lpmf(y[1] | 1)", [2, 1, 3, 1], [2, 1, 3, 1]),
        ("array[2, 2] int y;", "poisson_lpmf(y[1, 1] | 1)", [[1, 2], [3, 4]], [1, 3, 2, 4]),
    ],
)
def test_the_outcome_is_coded_as_a_regressions_is_in_the_order_of_log_lik(declared, density, entry, coded):
    program = checked(
        f"data {{ {declared} }} generated quantities {{ vector[4] log_lik = rep_vector({density}, 4); }}"
    )
    bound = bind(program, {"y": entry}, {}, pl.DataFrame({"severity": ["b", "a", "c", "a"]}))
    assert fingerprint(program, StanSpec(program="p", outcome="y"), bound, 4).response == digest(
        np.array(coded)
    )

"""What a prediction hands to Stan, and what it refuses because the answer would be wrong."""

import polars as pl
import pytest

from riskfit.analyses.stan_programs.data import bind
from riskfit.analyses.stan_programs.new_data import new_data
from riskfit.errors import InputError
from tests.analyses.stan_programs.asking import NO_TABLE, checked

FITTED = pl.DataFrame({"site": ["b", "a", "c", "a"], "x": [1.0, 2.0, 3.0, 6.0], "y": [4, 2, 5, 3]})
FITTED = FITTED.with_columns(width=pl.Series([20, 10, 30, 10]))
NEW = pl.DataFrame({"site": ["c", "c"], "x": [3.0, 5.0]})
DATA = "int N; int J; array[N] int<lower=1, upper=J> g; vector[N] x; array[N] int<lower=0> y;"
ENTRIES = {"g": "site", "x": "x - mean(x)", "y": "y"}
SCORE = "vector[N] log_lik; for (n in 1:N) log_lik[n] = poisson_log_lpmf(y[n] | a[g[n]]);"

FUNCTIONS = """
vector twice_removed(vector v) { return centred(2 * v); }
vector centred(vector v) { return v - mean(v); }
real average(vector v) { int M = rows(v); real s = 0; for (i in 1:M) s += v[i]; return s / M; }
real spread(vector v) { return sum(square(v - mean(v))); }
tuple(real, real) ends(real unused, vector v) { return (min(v), max(v)); }
vector shifted(vector v, vector by) { return v + mean(by); }
vector times(matrix X, vector b) {
  int K = cols(X); vector[rows(X)] s = zeros_vector(rows(X));
  for (k in 1:K) s += X[:, k] * b[k];
  return s;
}
real halved(real v, int n) { return n ? halved(v / 2, n - 1) : v; }
"""


def ask(generated, prepared="", data=DATA, entries=ENTRIES, sampled="", table=NEW, given=None, name=None):
    program = checked(
        f"functions {{ {FUNCTIONS} }} data {{ {data} }} transformed data {{ {prepared} }} "
        f"parameters {{ vector[J] a; {sampled} }} generated quantities {{ {SCORE} {generated} }}"
    )
    new = new_data(program, bind(program, entries, {}, FITTED), FITTED, table, given or {}, name)
    return new.variable.name, {name: value.tolist() for name, value in new.values.items()}


def test_new_rows_keep_the_fitted_means_and_indices_and_need_no_outcome():
    name, values = ask("real top = max(a); vector[N] mu = a[g] + x;")
    assert name == "mu"
    assert values == {"N": 2, "J": 3, "g": [3, 3], "x": [0, 2], "y": [2, 2]}


def test_variables_of_their_own_take_the_new_rows_and_the_fitted_ones_stay():
    data = f"{DATA} int M; vector[M] x_new; array[M] int<lower=1, upper=J> g_new;"
    own = {"prepared": "real centre = mean(x);", "data": data, "entries": ENTRIES | {"M": 0}}
    generated = "vector[N] fit = a[g]; vector[M] mu = a[g_new] + x_new - centre;"
    name, values = ask(generated, given={"x_new": "x - mean(x)", "g_new": "site"}, **own)
    assert (name, values["N"], values["M"], values["x_new"], values["g_new"]) == ("mu", 4, 2, [0, 2], [3, 3])
    name, values = ask(generated, table=FITTED, given={"x_new": [7], "g_new": [1]}, **own)
    assert (name, values["M"], values["y"]) == ("mu", 1, [4, 2, 5, 3])


def test_a_change_to_the_fitted_rows_keeps_the_rest_of_them():
    _, values = ask("vector[N] mu = a[g] + x;", table=FITTED, given={"x": "x + 1"})
    assert (values["x"], values["y"]) == ([2, 3, 4, 7], [4, 2, 5, 3])


def test_a_value_for_each_label_is_not_one_for_each_row_though_there_are_as_many():
    program = checked(
        f"data {{ {DATA} }} generated quantities {{ vector[J] by_site; vector[size(x)] by_row; }}"
    )
    fitted = FITTED.head(3)
    bound = bind(program, ENTRIES, {}, fitted)
    for table in (fitted, fitted.reverse()):
        found = [new_data(program, bound, fitted, table, {}, name) for name in ("by_site", "by_row")]
        assert [each.is_by_row for each in found] == [False, True]


def test_a_value_for_each_label_follows_the_new_rows_that_give_it():
    def widths(generated="vector[J] wide = w; vector[N] mu = (a + w)[g];", **options):
        own = {"data": f"{DATA} vector[J] w;", "entries": ENTRIES | {"w": "width"}}
        name, values = ask(generated, **own, **options)
        assert name == "mu"
        return values["w"]

    assert widths() == [10, 20, 30]
    assert widths(table=NEW.with_columns(width=35)) == [10, 20, 35]
    assert widths(table=FITTED, given={"w": "2 * width"}) == [20, 40, 60]
    one_each = pl.DataFrame({"site": ["c", "a", "b"], "width": [3, 1, 2]})
    assert widths(table=one_each, given={"w": "2 * width"}) == [2, 4, 6]
    with pytest.raises(InputError, match="rows 1 and 2 give different values for 'c'"):
        widths(table=NEW.with_columns(width="x"))
    with pytest.raises(InputError, match=r"rests on 'mean\(w\)'"):
        widths("vector[N] mu = (w - mean(w))[g];", table=one_each)


@pytest.mark.parametrize(
    ("prepared", "generated"),
    [
        ("vector[N] z = (x - mean(x)) / sd(x);", "vector[N] mu = a[g] + z;"),
        ("real m = 0; for (n in 1:N) m += x[n] / N;", "vector[N] mu = a[g] + x - m;"),
        ("real m = mean(y);", "vector[N] mu = a[g] * m;"),
        ("", "vector[N] mu; for (n in 1:N) mu[n] = x[n] / max(x);"),
        ("matrix[N, 1] X = rep_matrix(x, 1); matrix[N, 1] Q = qr_thin_Q(X);", "vector[N] mu = Q[:, 1];"),
        ("real m = mean(x);", "real mu = a[1] - m;"),
        ("vector[N] z = centred(x);", "vector[N] mu = a[g] + z;"),
        ("", "vector[N] mu = a[g] + twice_removed(x);"),
        ("", "vector[N] mu = x / average(x);"),
        ("", "vector[N] mu = x / ends(1, x).2;"),
        ("vector[N] z; { real m = 0; for (v in x) m += v; z = x / m; }", "vector[N] mu = z;"),
        ("", "vector[N] mu; { vector[N] e = exp(x); mu = e - mean(e); }"),
        ("", "vector[N] mu; { vector[J] s = a; for (n in 1:N) s[g[n]] += x[n]; mu = s[g]; }"),
        ("", "vector[N] mu; { real top = 0; for (n in 1:N) if (x[n] > top) top = x[n]; mu = x / top; }"),
        ("vector[N] since = x - x[1];", "vector[N] mu = a[g] + since;"),
        ("", "vector[N] mu = softmax(x);"),
        ("", "real mu = sum(exp(centred(x)));"),
        ("", "real mu; { real m = mean(x); mu = sum(exp(x - m)); }"),
        ("", "real mu = spread(x);"),
    ],
)
def test_a_program_that_sums_up_its_rows_cannot_be_given_others(prepared, generated):
    with pytest.raises(InputError) as raised:
        ask(generated, prepared, table=NEW.with_columns(y=1))
    assert raised.value.code == "depends_on_other_rows"
    assert ask(generated, prepared, table=FITTED)[0] == "mu"


@pytest.mark.parametrize(
    ("prepared", "generated"),
    [
        ("real m = mean(y); vector[N] z = exp(x);", "vector[N] mu = a[g] + z - mean(a);"),
        ("int rows_given = size(y);", "vector[rows_given] mu = a[g];"),
        ("", "vector[N] mu; for (n in 1:N) mu[n] = max([x[n], 0]);"),
        ("", "real mu = sum(a[g] + x);"),
        ("", "real mu = average(a[g] + x);"),
        ("", "real mu = 0; for (n in 1:N) mu += exp(x[n]);"),
        ("", "int mu; { array[N] int each = poisson_log_rng(x); mu = sum(each); }"),
        ("", "vector[N] mu = shifted(x, a);"),
        ("matrix[N, J] X = rep_matrix(x, J);", "vector[N] mu = times(X, a);"),
        ("matrix[N, J] X = rep_matrix(x, J);", "vector[N] mu; for (n in 1:N) mu[n] = average(X[n]');"),
        ("", "vector[N] mu; for (n in 1:N) mu[n] = halved(x[n], 2);"),
        ("", "vector[N] mu; { real e; for (n in 1:N) { e = a[g[n]]; e += x[n]; mu[n] = e; } }"),
        ("", "vector[N] mu; mu[1] = x[1]; for (n in 2:N) mu[n] = x[n] + a[1] * x[n - 1];"),
    ],
)
def test_a_summary_that_does_no_harm_is_let_through(prepared, generated):
    assert ask(generated, prepared)[0] == "mu"


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"table": NEW.with_columns(site=pl.lit("z"))}, "unknown_level", "Row 1 has the label 'z'"),
        ({"table": NEW.drop("x")}, "unknown_column", "'x'"),
        ({"table": NEW.with_columns(x=pl.Series([1, None]))}, "missing_values", "'x' is missing in 1 row,"),
        ({"name": "log_lik"}, "unknown_column", "'y'"),
        ({"name": "mu2"}, "unknown_variable", "Did you mean 'mu'?"),
        (
            {"generated": "vector[N] mu; for (n in 1:N) if (y[n] > 0) mu[n] = 1; else mu[n] = 0;"},
            "unknown_column",
            "'y'",
        ),
        ({"generated": "vector[N] mu; real s; (mu, s) = (to_vector(y), 1.0);"}, "unknown_column", "'y'"),
        (
            {"generated": "vector[N] mu = x; for (n in 1:N) { if (y[n] > 0) continue; mu[n] = 0; }"},
            "unknown_column",
            "'y'",
        ),
        ({"generated": ""}, "no_predictions", "no generated quantity"),
        ({"sampled": "vector[N] own;"}, "parameters_change", "'own'"),
        ({"prepared": "int M = N - 1;", "sampled": "vector[M] own;"}, "parameters_change", "'own'"),
        ({"entries": ENTRIES | {"x": [1, 2, 3, 4]}}, "missing_variable", "'x' is declared as vector[N]"),
        ({"sampled": "vector[N] own;", "table": FITTED.reverse()}, "parameters_change", "'own'"),
        ({"entries": ENTRIES | {"x": [1, 2, 3, 4]}, "table": FITTED.reverse()}, "missing_variable", "'x'"),
        ({"generated": "real mu = a[1];", "table": FITTED, "given": {"N": -1}}, "wrong_size", "would be -1"),
        ({"table": NO_TABLE, "given": {"x": "x"}}, "no_dataset", "Add `dataset`"),
    ],
)
def test_new_data_that_will_not_do_are_refused(options, code, words):
    with pytest.raises(InputError) as raised:
        ask(**{"generated": "vector[N] mu = a[g] + x;"} | options)
    assert (raised.value.code, words in raised.value.detail) == (code, True), raised.value.detail

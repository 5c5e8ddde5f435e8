import json
import subprocess

import numpy as np
import pytest

from riskfit import toolchain
from riskfit.analyses.stan_programs.declarations import check_program
from riskfit.analyses.stan_programs.types import stan_type, value_of
from riskfit.errors import InputError
from tests.analyses.stan_programs.asking import AWKWARD

EVERY_FORM = """
functions { real f(real x) { real local = 1; return x; } }
data {
  int<lower=0> N; // a comment; with { a brace
  int K, J; /* two
  at once */
  array[N, 2] int<lower=1,
                  upper=J> g;
  tuple(real<lower=0>, array[2] int) t;
  array[2] tuple(vector[K], complex) tt;
  complex_row_vector[K] z; simplex[K] s; cov_matrix[K] S; cholesky_factor_cov[3, 2] L;
  vector<lower=min(s), upper=(N > 2 ? 1e3 : s[1])>[size(g) > 2 ? N : 0] v;
  sum_to_zero_matrix[2, 3] m; row_stochastic_matrix[2, 3] p; positive_ordered[2] o; unit_vector[2] e;
}
transformed data { for (r in g) for (i in r) { print(i); } }
parameters { real<offset=1, multiplier=2> real_one; ordered[2] cuts; cholesky_factor_corr[2] C; }
transformed parameters { real q = 1, vector_two = 2; { real local = 2; } vector_two = 3; }
model { print("}; real x; {"); }
generated quantities {
  array[2] int a = {1, 2}, b;
  for (n in 1:N) { int local = 1; if (n > 1) a[1] = 2; else if (n < 0) a[1] = 3; else { b = {3, 4}; } }
  profile("p") { real local; }
  if (N) {} while (0);
  for (r in g) if (N) for (i in r) { real local; } else for (i in r) print(i);
  matrix[2, 2] last = [[1, 2], [3, 4]];
}
"""


def dimensions(declared):
    return len(declared.sizes)


@pytest.mark.parametrize("code", [EVERY_FORM, AWKWARD], ids=["every form", "awkward"])
def test_the_variables_are_those_that_stanc_itself_lists(code):
    stanc = toolchain.tools() / "bin/cmdstan/bin/stanc"
    info = json.loads(subprocess.run([stanc, "--info", "-"], input=code.encode(), capture_output=True).stdout)
    program = check_program(code)
    blocks = {
        "inputs": program.data,
        "parameters": program.parameters,
        "transformed parameters": program.transformed_parameters,
        "generated quantities": program.generated_quantities,
    }
    for block, variables in blocks.items():
        found = [(each.name, dimensions(each.declared)) for each in variables]
        assert found == [(name, each["dimensions"]) for name, each in info[block].items()]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("data { int N }", "Syntax error at line 1, column 13: Ill-formed declaration."),
        ("data { int N; }\nmodel { y ~ normal(0, 1); }", 'line 2, column 8: Identifier "y" not in scope.'),
        (
            "functions { real f(real x); }\nparameters { real a; }",
            'line 1, column 17: Function "f" is declared without',
        ),
        ("parameters { real a; }\n  #include other.stan", "line 2, column 2: a program may not use #include"),
        ("parameters { real a; } \0", "line 1, column 23: this is a NUL"),
        ("parameters { real é; }", "line 1, column 1"),
        ("parameters { int a; }", "line 1, column 13"),
        ("parameters { real a; ", "line 1"),
        ("", "no parameters and no generated quantities"),
    ],
)
def test_a_fault_is_given_with_its_place(code, words):
    with pytest.raises(InputError) as raised:
        check_program(code)
    assert (raised.value.code, raised.value.pointer) == ("invalid_program", "/code")
    assert words in raised.value.detail


def test_warnings_are_kept_and_a_file_from_windows_is_read():
    program = check_program("\ufeffparameters { real a; }\r\nmodel { a ~ normal(1 / 2, 1); }\r\n")
    (warning,) = program.warnings
    assert warning.startswith("At line 2, column 19")
    assert "int division" in warning


def test_a_types_sizes_and_bounds_are_told_apart():
    declared = stan_type("array[n[1], max(N, 2)] matrix<lower=a[1], upper=(N > 2 ? 1 : 2)>[N, K + 1]")
    assert declared.sizes == ("n[1]", "max(N, 2)", "N", "K + 1")
    assert (declared.base, declared.lower, declared.upper) == ("matrix", "a[1]", "(N > 2 ? 1 : 2)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("N * (N - 1) %/% 2", 21),
        ("N * N %/% 2", 21),  # In Stan %/% binds tighter than *.
        ("-N / 2", -3),
        ("-N % 2", -1),
        ("N / 2.0", 3.5),
        ("N > 2 && !0 ? sum(n) : 0", 9),
        ("n[2] + size(n) + max(n) + min(N, 1)", 11),
        ("n[0]", None),
        ("n[9]", None),
        ("N %/% 0", None),
        ("M + 1", None),
        ("choose(N, 2)", None),
        ("size(n[1 : 2])", None),
    ],
)
def test_a_size_is_worked_out_as_stan_would_or_left_to_stan(text, expected):
    assert value_of(text, {"N": np.array(7), "n": np.array([2, 3, 4])}) == expected

import pytest

from riskfit.errors import InputError
from riskfit.expressions.tree import Name
from riskfit.model.formula.formula import parse_formula, parse_parameter_formula
from riskfit.model.formula.terms import term_label


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b*c", "a b c a:b a:c b:c a:b:c"),
        ("b:a + a + a", "a b:a"),
        ("a/b/c", "a a:b a:b:c"),
        ("(a + b)/c", "a b a:b:c"),
        ("(a + b + c)^2 - b:a", "a b c a:c b:c"),
        ("a - a + b", "b"),
        ("my.x + `my x` + log(`a b`) + I(x ^ 2)", "my.x my x log(a b) I(x^2)"),
    ],
)
def test_terms_expand_in_r_order(right, terms):
    assert " ".join(map(term_label, parse_formula(f"y ~ {right}").side.terms)) == terms


@pytest.mark.parametrize(
    ("right", "intercept"),
    [
        ("x", True),
        ("0 + x", False),
        ("x - 1", False),
        ("-1 + x", False),
        ("0 + x + 1", True),
        ("x - 0", True),
    ],
)
def test_the_last_word_on_the_intercept_wins(right, intercept):
    assert parse_formula(f"y ~ {right}").side.intercept == intercept


def test_group_terms_nest_and_cross():
    side = parse_formula("y ~ (x | a/b) + (0 + z || c)").side
    found = [(term_label(v.group), v.intercept, len(v.terms), v.correlated) for v in side.varying]
    assert found == [("a", True, 1, True), ("a:b", True, 1, True), ("c", False, 1, False)]


def test_trials_and_weights_follow_the_response():
    formula = parse_formula("y | weights(w) + trials(n) ~ 1")
    assert (formula.response, formula.trials, formula.weights) == (Name("y"), Name("n"), Name("w"))


def test_a_parameter_formula_may_name_its_parameter():
    assert parse_parameter_formula("zi", "zi ~ x") == parse_parameter_formula("zi", "~ x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x^2", r"Write I\(x\^2\)"),
        ("cbind(y, n - y) ~ x", r"trials\(n\)"),
        ("ordered(y) ~ x", "set event .* or levels"),
        ("y ~ .", "List the predictors"),
        ("y ~ (1 | p | g)", r"\|ID\|"),
        ("y ~ x + 1 | g", "outside parentheses"),
        ("y ~ x / 1000", r"inside I\(\)"),
        ("y ~ x + (end - start)", "For a difference"),
        ("y ~ x > 2", r"inside I\(\)"),
        ("y ~ x + trials(n)", "on the left"),
        ("y | trunc(c) ~ x", "only trials"),
        ("Surv(time, status) ~ x", "marks the event"),
        ("y ~ s(x, by = g)", "no option but k"),
        ("y ~ s(x):g", "interaction"),
        ("y ~ poly(x)", "degree"),
        ("y ~ x * (1 | g)", "with \\+"),
        ("y ~ x - offset(t)", "subtracts"),
        ("y ~ (0 | g)", "nothing that varies"),
        ("y ~ 'x'", "backticks"),
        ("y ~ cs(x):z", "Put it all inside"),
        ("y ~ cs(s(x))", "beside it"),
        ("y ~ cs(x, z)", "joined by"),
        ("y ~ (cs(x) | g)", "inside a group term"),
        ("y ~ gr(g)", "after the bar"),
        ("y ~ (1 | gr(g, dist='cauchy'))", "no option but dist"),
        ("y ~ (1 | gr(g, by=x))", "no option but dist"),
        ("~ x", "needs a response"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "may expand to"),
    ],
)
def test_what_r_users_try_gets_advice(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)

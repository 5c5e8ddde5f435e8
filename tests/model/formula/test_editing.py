import pytest

from riskfit.model.formula import editing


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (editing.with_terms("y|trials(n)~1", ["x"]), "y | trials(n) ~ x"),
        (editing.with_terms("~ a*b", ["(1 | g)"]), "~ a * b + (1 | g)"),
        (editing.with_variables("y ~ x + x2 + (x | g)", {"x": "s(x)"}), "y ~ s(x) + x2 + (x | g)"),
        (editing.with_variables("y ~ `a b`:z", {"`a b`": "factor(`a b`)"}), "y ~ factor(`a b`):z"),
        (editing.with_group("y ~ (1 | g) + (1 | h)", "g", varying="1 + x"), "y ~ (1 + x | g) + (1 | h)"),
        (editing.with_group("y ~ (x || g)", "g", "gr(g)"), "y ~ (x || gr(g))"),
        (editing.without_groups("y ~ (1 | g) + x + offset(t)"), "y ~ x + offset(t)"),
        (editing.without_groups("y ~ (1 | g)"), "y ~ 1"),
        (editing.with_response("y | weights(w) ~ x", "log(y)"), "log(y) | weights(w) ~ x"),
        (editing.only_where("y ~ x", "x != 9"), "y | weights(x != 9) ~ x"),
        (
            editing.only_where("y | weights(w) + trials(n) ~ x", "x != 9"),
            "y | trials(n) + weights((w) * (x != 9)) ~ x",
        ),
    ],
)
def test_an_edit_changes_only_its_own_part_of_a_formula(edited, expected):
    assert edited == expected


def test_added_terms_are_told_from_changed_ones():
    assert editing.added_terms("y ~ 1", "y ~ x + (1|g)") == ["x", "(1 | g)"]
    assert editing.added_terms("y ~ x+z", "y ~ x + z") == []
    assert editing.added_terms("y ~ x + z", "y ~ s(x) + z") is None

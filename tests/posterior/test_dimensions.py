import pytest

from riskfit.posterior.dimensions import arrays_of


def arrays(kind, *names):
    return list(arrays_of([{"name": name, "class": kind} for name in names]))


def axes(array):
    return dict(zip(array.dimensions, array.labels, strict=True))


@pytest.mark.parametrize(
    ("kind", "stem", "expected"),
    [
        ("r", "r_site", {"site": ["7", "Smith, Jones"], "site_coefficient": ["Intercept", "poly(x,2)[1]"]}),
        ("r", "r_a:b__zi", {"a:b": ["x,y", "x,z"], "a:b__zi_coefficient": ["poly(x,2)[1]", "poly(x,2)[2]"]}),
        ("u", "u_ar1(year,by=state)", {"state": ["al", "a,z"], "year": ["1982", "1983"]}),
        ("theta", "theta", {"theta_dim_0": [1, 2, 3], "theta_dim_1": [1, 2]}),
    ],
)
def test_each_cell_holds_the_parameter_that_its_labels_name(kind, stem, expected):
    first, second = expected.values()
    [array] = arrays(kind, *(f"{stem}[{a},{b}]" for b in second for a in first))
    assert (array.name, axes(array)) == (stem, expected)
    assert array.parameters.tolist() == [[f"{stem}[{a},{b}]" for b in second] for a in first]


def test_terms_over_one_dimension_are_named_for_it_and_coefficients_stay_apart():
    assert axes(*arrays("u", "u_zi_bym2(area)[1]", "u_zi_bym2(area)[2]")) == {"area": ["1", "2"]}
    assert axes(*arrays("s", "s_s(x)[1]")) == {"s_s(x)_weight": ["1"]}
    assert arrays("b", "b_maker[A]", "b_maker[B]") == []


def test_a_choice_stays_an_array_only_where_it_is_a_whole_block():
    [array] = arrays("r", "r_g[a,x]", "r_g[b,x]", "r_g[a,y]", "r_g[b,y]")
    assert axes(array.narrowed({"r_g[b,x]", "r_g[b,y]"})) == {"g": ["b"], "g_coefficient": ["x", "y"]}
    assert array.narrowed({"r_g[a,x]", "r_g[b,y]"}) is None

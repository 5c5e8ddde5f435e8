import numpy as np
import pytest

from riskfit.analyses.regression.checks import next_family
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.analyses.regression.checks.space import moran
from riskfit.model.formula.editing import without_group_intercept, without_term
from riskfit.model.neighbours import from_grid
from tests.analyses.regression.checks.truths import at, findings, rng

NORTH, EAST = np.indices((12, 12)).reshape(2, -1)
CELLS = from_grid(NORTH, EAST, ["north", "east"])
HILL = np.sin(NORTH / 3) * np.cos(EAST / 3)


def test_morans_p_value_is_that_of_shuffling_the_areas():
    values, linked = 0.45 * HILL + rng().normal(0, 0.7, 144), CELLS.adjacency().toarray()
    z = (values - values.mean()) / values.std()
    shuffled = rng().permuted(np.tile(z, (20_000, 1)), axis=1)
    correlation, chance = moran(values, CELLS)
    assert correlation == pytest.approx(z @ linked @ z / linked.sum(), abs=0.005)
    assert chance == pytest.approx(
        (((shuffled @ linked) * shuffled).sum(axis=1) >= z @ linked @ z).mean(), rel=0.35
    )
    assert 0.001 < chance < 0.3


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_hill_leads_to_a_spatial_term_and_the_same_values_shuffled_do_not(is_shuffled):
    y = rng().poisson(10 * np.exp(0.6 * (rng().permutation(HILL) if is_shuffled else HILL)))
    columns, values = {"north": NORTH, "east": EAST, "y": y}, {"b_Intercept": np.log(y.mean())}
    found = findings("y ~ 1", "poisson", columns, values, grid=["north", "east"]).get("spatial_pattern")
    assert (found and found.next_model["formula"]) == (None if is_shuffled else "y ~ bym2(north, east)")


def test_the_spatial_term_takes_over_an_areas_intercept_and_leaves_its_slopes():
    formula = 'y ~ x + (1 + x | area) + (1 | year) + (1 | gr(a:b, dist="student"))'
    assert without_group_intercept(without_group_intercept(formula, "area"), "a:b") == (
        "y ~ x + (0 + x | area) + (1 | year)"
    )
    assert without_term("y ~ bym2(a, b) + x", "bym2(a,b)") == "y ~ x"


@pytest.mark.parametrize(("rows", "family"), [(1, "poisson"), (3, "negbinomial")])
def test_no_remedy_sets_a_second_spread_beside_areas_of_one_row(rows, family):
    north, east, hill = (np.tile(each, rows) for each in (NORTH, EAST, HILL))
    columns = {"north": north, "east": east, "y": rng().poisson(10 * np.exp(hill))}
    options = {"grid": ["north", "east"], "priors": {"shape": "gamma(2, 0.1)"}}
    found = findings("y ~ 1", "negbinomial", columns, {"b_Intercept": 2.4, "shape": 4}, **options)
    assert found["spatial_pattern"].next_model["family"] == family
    assert ("priors" in found["spatial_pattern"].next_model) == (rows > 1)

    table, fit = at("y ~ bym2(north, east)", "poisson", columns, {})
    model = CheckedModel(fit.built.design, table, fit.built.observations)
    assert next_family.more_zeros(model, True).model["family"] == f"zero_inflated_{family}"
    for remedy in (next_family.more_spread, next_family.less_spread, next_family.looser):
        assert (remedy(model) is None) == (rows == 1)

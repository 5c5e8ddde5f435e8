import numpy as np
import polars as pl
import pytest

from harness.simulation import bym2_covariance, island_graph
from riskfit.analyses import all_kinds
from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.predictions.predict import predict
from riskfit.errors import InputError
from riskfit.jobs import Sampler, Task
from riskfit.model.build import build_design
from riskfit.model.precision import precision_matrix
from riskfit.model.spec import RegressionSpec


def counts(areas):
    rng = np.random.default_rng(0)
    return pl.DataFrame({"area": areas, "x": rng.normal(size=len(areas)), "y": rng.poisson(5, len(areas))})


def built(table, formula="y ~ bym2(area)", pairs=None, **options):
    return build_design(table, RegressionSpec(formula=formula, family="poisson", **options), neighbours=pairs)


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        built(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("seed", range(4))
def test_each_part_is_scaled_by_itself(seed):
    ends = np.random.default_rng(seed).integers(0, 150, (2, 60 * (seed + 1)))
    ends = np.unique(np.sort(ends, axis=0)[:, ends[0] != ends[1]], axis=1)
    pairs = pl.DataFrame({"a": [*ends[0].tolist(), *range(150)], "b": [*ends[1].tolist(), *[None] * 150]})
    term = built(counts(range(150)), pairs=pairs).design.layout.predictors[0].penalised[0]
    covariance = np.linalg.pinv(precision_matrix(term.precision, 150, 0).toarray(), 1e-10)
    np.testing.assert_allclose(covariance, bym2_covariance(pairs, 1), atol=1e-8)
    assert term.precision.rank == np.linalg.matrix_rank(covariance, 1e-8)


def test_islands_parts_and_areas_without_rows_are_reported():
    found = built(counts(range(3, 24)), pairs=island_graph())
    details = {each.code: each.detail for each in found.findings}
    assert "5 separate parts" in details["unconnected_areas"]
    assert "'22' and '23'" in details["unconnected_areas"]
    assert "3 of the 24 areas" in details["areas_without_rows"]
    names = list(found.design.layout.classes())
    assert names[1:4] == ["sd_bym2(area)", "rho_bym2(area)", "u_bym2(area)[0]"]


def test_a_family_with_its_own_spread_is_warned_of_where_each_area_has_one_row():
    def codes(areas, family):
        spec = RegressionSpec(formula="y ~ bym2(area)", family=family)
        return [each.code for each in build_design(counts(areas), spec, neighbours=island_graph()).findings]

    assert "one_row_per_group" in codes(range(24), "negbinomial")
    assert "one_row_per_group" not in codes(range(24), "poisson") + codes([*range(24)] * 2, "negbinomial")


def test_an_area_that_the_neighbours_never_name_is_refused_by_name():
    error = refusal(counts([2, 3, 4, 77]), pairs=island_graph())
    assert (error.code, "'77'" in error.detail) == ("unknown_area", True)


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("y ~ x:bym2(area)", "bad_term"),
        ("y ~ (bym2(area) | area)", "bad_term"),
        ("y ~ bym2(area, x, y)", "wrong_arguments"),
        ("y ~ bym2(area, by=x)", "wrong_arguments"),
        ("y ~ bym2(area) + (1 | area)", "duplicate_group_term"),
    ],
)
def test_misuse_is_refused(formula, code):
    assert refusal(counts(range(24)), formula, island_graph()).code == code


def test_it_needs_neighbours_of_which_some_touch():
    assert refusal(counts(range(24))).code == "no_neighbours"
    islands = pl.DataFrame({"a": range(24), "b": [None] * 24})
    assert refusal(counts(range(24)), pairs=islands).code == "bad_neighbours"


def test_areas_linked_at_random_are_refused_before_they_are_factorised():
    ends = np.random.default_rng(0).integers(0, 4000, (2, 20_000))
    pairs = pl.DataFrame({"a": ends[0], "b": ends[1]})
    assert refusal(counts(ends[0]), pairs=pairs).code == "design_too_large"


@pytest.fixture(scope="module")
def grid_fit():
    """Risk rises eastwards, and the cell in the middle has no row."""
    row, column = np.divmod(np.delete(np.arange(81), 40), 9)
    y = np.random.default_rng(0).poisson(np.exp(2 + column / 4))
    table = pl.DataFrame({"north": 54 + row / 4, "east": column / 2, "y": y})
    spec = RegressionSpec(formula="y ~ bym2(north, east)", family="poisson")
    return table, all_kinds()["regression"].run(Task(table, spec, Sampler(seed=1)))


def test_a_grid_predicts_for_its_own_cells(grid_fit):
    table, result = grid_fit
    assert not result.failure
    means = [each.mean for each in predict(result, table.reverse(), PredictionOptions(), 1).data]
    np.testing.assert_allclose(means, np.exp(2 + table["east"].reverse() / 2), rtol=0.25, atol=5)


def test_a_cell_off_the_grid_is_a_new_group(grid_fit):
    new = pl.DataFrame({"north": [55.0], "east": [2.0]})
    with pytest.raises(InputError, match=r"55,2"):
        predict(grid_fit[1], new, PredictionOptions(), 1)
    typical, sampled = (
        predict(grid_fit[1], new, PredictionOptions(new_groups=rule), 1).data[0]
        for rule in ("typical", "sample")
    )
    assert typical.mean == pytest.approx(np.exp(3), rel=0.1)
    assert sampled.sd > 5 * typical.sd

import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.design import Design
from riskfit.model.encoding import encode
from riskfit.model.spec import RegressionSpec

TABLE = pl.DataFrame(
    {
        "y": [1, 0, 3, 2, 5, 4],
        "x": [0.0, 2, 4, 4, 7, 1],
        "f": list("abcabb"),
        "g": list("AABBCC"),
        "h": list("uvuuuv"),
        "w": [3, 1, 1, 1, 1, 2],
    }
)


def built(terms, response="y"):
    return build_design(TABLE, RegressionSpec(formula=f"{response} ~ {terms}", family="poisson"))


def columns(matrices):
    return matrices.predictors[0].population.toarray()


def test_a_number_and_a_factor_are_averaged_as_if_weighted_rows_were_written_out():
    found = built("group_mean(x, g) + group_mean(f, g) + (1 | g)", "y | weights(w)")
    expected = [[0.5, 0.25, 0], [4, 0, 0.5], [3, 1, 0]]
    assert columns(found.observations.matrices) == pytest.approx(np.repeat(expected, 2, axis=0))
    assert list(found.design.layout.classes())[1:4] == [
        *("b_group_mean(x,g)", "b_group_mean(f,g)[b]", "b_group_mean(f,g)[c]")
    ]


def test_a_nested_group_is_matched_in_either_order():
    found = built("group_mean(x, h:g) + (1 | g/h)")
    assert columns(found.observations.matrices)[:, 0] == pytest.approx([0, 2, 4, 4, 7, 1])


def test_a_fitted_level_keeps_its_mean_and_a_new_one_is_regressed_on_the_row():
    design = Design.model_validate(built("group_mean(x, g) + (1 | g)").design.model_dump(mode="json"))
    found = columns(encode(design, pl.DataFrame({"x": [9.0, 9.0], "g": ["B", "new"]}), True))[:, 0]
    line = np.polyfit(TABLE["x"], [1, 1, 4, 4, 4, 4], 1)
    assert found == pytest.approx([4, np.polyval(line, 9)])


@pytest.mark.parametrize(
    ("terms", "said"),
    [("group_mean(x, g)", r"Add \(1 \| g\)"), ("group_mean(s(x), g) + (1 | g)", "a number or a factor")],
)
def test_a_misuse_is_explained(terms, said):
    with pytest.raises(InputError, match=said):
        built(terms)

import polars as pl
import pytest

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.effects.unobserved import require_observed
from riskfit.analyses.regression.overview import main_effects
from riskfit.errors import InputError
from tests.analyses.regression.asking import ask, assert_describes, effect, job_of
from tests.analyses.regression.invented import invent, table

DATA = table(120).with_columns(
    light=pl.when(pl.col("yes") == 1).then(pl.lit("lit")).otherwise(pl.lit("dark"))
)


def without(level, yes):
    return DATA.filter((pl.col("f") != level) | (pl.col("yes") != yes))


def codes(answer):
    return [each.code for each in answer.findings]


@pytest.mark.parametrize(("level", "yes"), [("a", 0), ("a", 1), ("c", 0), ("c", 1)])
@pytest.mark.parametrize("asked", [("light", "dark", "lit"), ("yes", 0, 1)])
def test_an_effect_is_averaged_over_the_cells_that_were_seen(level, yes, asked):
    data = without(level, yes)
    fit = invent(f"y ~ x + f * {asked[0]}", "poisson", data)
    found, seen = effect(fit, *asked, data, by="f"), effect(fit, *asked, data, where=f"f != '{level}'")
    assert (found.rows, len(found.data)) == (seen.rows, 2)
    assert found.difference.model_dump() == pytest.approx(seen.difference.model_dump())
    assert f"f = {level}" in found.findings[-1].detail
    assert "unobserved_combination" in set(codes(found)) - set(
        codes(seen) + codes(effect(fit, "x", 0, 1, data))
    )


def test_a_curve_compares_the_same_rows_throughout_and_leaves_an_empty_cell_empty():
    data = without("c", 1)
    fit = invent("amount ~ f * light", "gaussian", data)
    [curve] = ask("curves", fit, data, variable="f").data
    assert curve.rows == data.filter(yes=0).height
    assert_describes(curve.points[2], fit["b_Intercept"] + fit["b_f[c]"])
    found = ask("curves", fit, data, variable="f", by="light")
    assert [[point.mean is None for point in each.points] for each in found.data] == [[0, 0, 0], [0, 0, 1]]
    assert "unobserved_combination" in codes(found)


@pytest.mark.parametrize("formula", ["y ~ yes + copy", "y ~ yes + light", "y ~ x + yes + total"])
def test_an_effect_that_the_data_cannot_separate_is_refused(formula):
    data = DATA.with_columns(copy="yes", total=pl.col("x") + pl.col("yes"))
    fit = invent(formula, "poisson", data)
    with pytest.raises(InputError, match="only the priors"):
        effect(fit, "yes", 0, 1, data)
    assert "No effect of 'yes' can be given" in main_effects(job_of(fit, data)).omission


def test_a_prediction_for_an_empty_cell_is_refused_and_others_are_not():
    job = job_of(invent("y ~ f * light", "poisson", without("a", 0)), without("a", 0))
    require_observed(job, without("a", 0), PredictionOptions())
    with pytest.raises(InputError, match="Row 2 has f = a and light = dark"):
        require_observed(job, pl.DataFrame({"f": ["b", "a"], "light": "dark"}), PredictionOptions())

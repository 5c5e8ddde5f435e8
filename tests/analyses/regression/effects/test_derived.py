import numpy as np
import polars as pl
import pytest

from riskfit.analyses.regression.effects.derived import derivations
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.errors import InputError
from tests.analyses.regression.asking import assert_describes, effect
from tests.analyses.regression.invented import invent, table

AGE = pl.col("age")
DATA = table(900).with_columns(age=np.random.default_rng(2).integers(18, 90, 900))


@pytest.mark.parametrize(
    "made",
    [AGE**2, (AGE - 50) ** 2 / 100, AGE.log(), AGE.log10().round(3), 12 * AGE, 1 / AGE, (AGE / 10) ** 3],
    ids=str,
)
def test_a_column_worked_out_from_the_variable_follows_it(made):
    data = DATA.with_columns(z=made)
    fit = invent("x ~ age + z + t", "gaussian", data)
    low, high = pl.DataFrame({"age": [30, 60]}).select(made).to_series()
    found = effect(fit, "age", 30, 60, data)
    assert found.difference.mean == pytest.approx(
        (30 * fit["b_age"] + (high - low) * fit["b_z"]).mean(), rel=1e-4
    )
    assert found.findings[-1].code == "derived_columns"


def test_an_interaction_multiplied_out_by_hand_follows_either_part_and_cannot_change_alone():
    data = DATA.with_columns(both=AGE * pl.col("yes"))
    fit = invent("x ~ age + yes + both", "gaussian", data)
    assert_describes(
        effect(fit, "yes", 0, 1, data).difference, fit["b_yes"] + data["age"].mean() * fit["b_both"]
    )
    with pytest.raises(InputError, match="follows from 'age' and 'yes'"):
        effect(fit, "both", 0, 40, data)


def test_a_region_follows_the_site_that_is_nested_in_it():
    data = DATA.with_columns(region=pl.col("g").is_in(["7", "8"]))
    fit = invent("x ~ region + g", "gaussian", data)
    assert_describes(
        effect(fit, "g", "7", "north", data).difference, fit["b_g[north]"] - fit["b_region[true]"]
    )
    with pytest.raises(InputError, match="follows from 'g'"):
        effect(fit, "region", False, True, data)


def test_steps_close_correlations_and_traits_of_groups_are_not_taken_for_derivations():
    noise = np.random.default_rng(3).normal(0, 0.5, 900)
    data = DATA.with_columns(
        old=(AGE > 65).cast(int), older=(AGE > 80).cast(int), near=AGE + noise, lanes=AGE % 4
    )
    fit = invent("x ~ age + old + older + near + lanes + yes + w + (1 | g)", "gaussian", data)
    assert derivations(fitted_to(fit.stored(), data)) == []


def test_bands_of_the_variable_are_held_fixed_and_named():
    data = DATA.with_columns(band=(AGE // 20).cast(str), odd=AGE % 2)
    fit = invent("x ~ age + band + odd + t", "gaussian", data)
    assert_describes((found := effect(fit, "age", 30, 60, data)).difference, 30 * fit["b_age"])
    assert "'age' decides 'band', which" in found.findings[-1].detail
    assert effect(fit, "t", 1, 2, data).findings == []

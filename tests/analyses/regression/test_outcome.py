import numpy as np
import pytest

from tests.analyses.regression.asking import ask, assert_describes, effect
from tests.analyses.regression.invented import invent, table

DATA = table()


@pytest.mark.parametrize(
    ("response", "base", "amount"),
    [
        ("log(amount)", np.e, "amount"),
        ("log10(amount)", 10, "amount"),
        ("I(log2(amount))", 2, "amount"),
        ("log(amount, 3)", 3, "amount"),
        ("log(amount / 1000)", np.e, "amount/1000"),
        ("log(amount / t)", np.e, "amount/t"),
        ("log(amount) - log(t)", np.e, "amount/t"),
        ("100 * log(amount) + 7", np.exp(0.01), "amount"),
        ("-log(amount)", 1 / np.e, "amount"),
        ("scale(log(amount))", np.exp(np.log(DATA["amount"].to_numpy()).std(ddof=1)), "amount"),
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_a_logged_response_gives_ratios_of_the_amount_itself(response, base, amount, family):
    fit = invent(f"{response} ~ yes + x", family)
    found = effect(fit, "yes", 0, 1)
    assert_describes(found.ratio, base ** fit["b_yes"])
    assert (found.outcome.response, found.outcome.fitted_as is None) == (amount, False)


def test_a_logged_gaussian_gives_the_same_answers_as_the_lognormal():
    right, spread = "yes + offset(log(t)) + (1 | g)", {"parameter_formulas": {"sigma": "~ yes"}}
    logged, plain = (
        invent(f"log(amount) ~ {right}", "gaussian", **spread),
        invent(f"amount ~ {right}", "lognormal", **spread),
    )
    one, other = (effect(fit, "yes", 0, 1) for fit in (logged, plain))
    assert one.outcome.per == "exposure"
    assert one.difference.model_dump() == pytest.approx(other.difference.model_dump())
    one, other = (ask("groups", fit, group="g").data[0] for fit in (logged, plain))
    assert (one.raw, one.standardised_ratio.median) == pytest.approx(
        (other.raw, other.standardised_ratio.median)
    )


def test_heavy_tailed_logarithms_have_no_mean_so_medians_are_averaged():
    fit = invent("log10(amount) ~ yes + offset(log10(t))", "student")
    [curve] = (found := ask("curves", fit, variable="yes")).data
    assert_describes(curve.points[1], 10 ** (fit["b_Intercept"] + fit["b_yes"]))
    assert (found.outcome.statistic, found.outcome.per) == ("median", "exposure")


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize(
    ("response", "has_ratio"),
    [
        *((text, True) for text in ("100 * amount", "amount / t", "amount + t", "max(amount, 0.1)")),
        *((text, False) for text in ("sqrt(amount)", "log1p(amount)", "log(amount + 1)", "1 / amount")),
        *((text, False) for text in ("amount^2", "amount + 5", "log(amount)^2")),
    ],
)
def test_only_an_amount_has_a_ratio(response, has_ratio, family):
    found = effect(invent(f"{response} ~ yes", family, fixed={"b_Intercept": 2}), "yes", 0, 1)
    assert (found.ratio is not None, found.e_value is not None) == (has_ratio, has_ratio)

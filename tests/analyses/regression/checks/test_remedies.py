import polars as pl
import pytest

from riskfit.analyses.regression.checks import next_family, remedies
from riskfit.analyses.regression.checks.predictors import predictors
from riskfit.analyses.regression.sample import sample_of
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from tests.analyses.regression.invented import MODELS, table


def proposals(model):
    design, family = model.design, FAMILIES[model.design.spec.family]
    columns = predictors(design, model.table, sample_of(model.observations, 99, 0))
    numbers = [each for each in columns if each.key and not each.levels]
    yield from (remedies.curved(model, [(each, False)], flag) for each in numbers for flag in (True, False))
    yield from (remedies.heavy_tailed(model, each) for each in design.recipes[0].groupings)
    yield from (next_family.looser(model), next_family.for_the_means(model, []))
    yield remedies.grouped(model, "grade" if family.support != "ordered" else "f")
    if family.ordinal:
        yield remedies.by_threshold(model, numbers)
    for flag in (True, False):
        if not family.is_discrete:
            yield from (next_family.other_skew(model, flag), next_family.varying_spread(model))
        if family.support in ("count", "successes"):
            yield from (next_family.more_zeros(model, flag), next_family.fewer_zeros(model, flag))
            yield next_family.less_spread(model)
        if family.support == "successes":
            yield from (next_family.more_at_bound(model, flag), next_family.other_link(model))


def model_of(data, **spec):
    built = build_design(data, RegressionSpec(**spec))
    return remedies.CheckedModel(built.design, data, built.observations)


@pytest.mark.parametrize("has_formulas", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_proposal_builds_and_differs_from_the_fitted_model(family, has_formulas):
    formula, options = MODELS[family]
    if has_formulas:
        formula = (
            formula.replace(" ~", " + weights(w) ~" if "trials" in formula else " | weights(w) ~") + " - 0"
        )
        extras = [extra.name for extra in FAMILIES[family].extras if extra.takes_formula]
        formulas = {name: f"{name} ~ f + s(t, k=3) + (1 + x | g)" for name in extras}
        options = options | {"parameter_formulas": formulas, "link": FAMILIES[family].links[-1]}
    data = table().with_columns(pl.col("y") + 4, pl.col("n") + 4)
    model = model_of(data, formula=formula, family=family, **options)
    for remedy in filter(None, proposals(model)):
        assert build_design(data, RegressionSpec(**remedy.model)).design.layout != model.design.layout


def test_priors_are_dropped_where_the_coefficients_change_scale():
    model = model_of(table(), formula="amount ~ x", family="gaussian", priors={"b": "normal(0, 30)"})
    assert next_family.heavier_tails(model).model["priors"] == {"b": "normal(0, 30)"}
    assert "priors" not in next_family.other_skew(model, True).model


def test_a_prior_for_all_coefficients_does_not_reach_a_new_term_in_other_units():
    model = model_of(table(), formula="amount ~ x", family="gaussian", priors={"b": "normal(0, 30)"})
    assert remedies.with_terms(model, ["t"]).model["priors"] == {"b_x": "normal(0, 30)"}


@pytest.mark.parametrize("has_formulas", [False, True])
@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if each.extras])
def test_the_priors_that_carry_over_are_those_that_the_new_layout_takes(family, has_formulas, monkeypatch):
    formula, options = MODELS[family]
    priors = {"Intercept": "normal(0, 3)", "b": "normal(0, 2)", "b_x": "normal(0, 1)", "sd": "normal(0, 1)"}
    extras = FAMILIES[family].extras
    formulas = {each.name: "~ x + (1 + x | g)" for each in extras if each.takes_formula and has_formulas}
    priors |= {f"b_{name}": "normal(0, 4)" for name in formulas} | ({"cor": "lkj(3)"} if formulas else {})
    priors |= {each.name: "gamma(2, 1)" for each in extras if each.name not in formulas}
    options = options | {"priors": priors, "parameter_formulas": formulas}
    data = table().with_columns(pl.col("y") + 4, pl.col("n") + 4)
    quick = list(proposals(model_of(data, formula=formula, family=family, **options)))
    monkeypatch.setattr(remedies, "carried_priors", lambda *specs: None)
    assert quick == list(proposals(model_of(data, formula=formula, family=family, **options)))

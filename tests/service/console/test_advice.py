"""Advice names controls that are there, whatever the service's own words for it."""

import ast
import re
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
from playwright.sync_api import expect

import riskfit
from riskfit.codes import FindingCode, ProblemCode
from service import console
from tests.service.console.controls import click, control, drop

FILES = Path(console.__file__).parent / "files"
FINDINGS, PROBLEMS = (set(get_args(get_args(codes)[0])) for codes in (FindingCode, ProblemCode))
API_LANGUAGE = re.compile(r"`\w|[ (]/[a-z]")

# A new finding goes here if the service's advice suits the console, and otherwise into advice.js.
AS_GIVEN = """
    areas_without_rows backtest_missed capped_count censored_rows constant_predictor constant_response
    derived_columns empty_level empty_rows excess_not_observed extrapolation few_clusters few_groups
    few_reference_sites few_test_groups few_test_rows filled_in gaps irregular_times leakage long_horizon
    miscalibrated no_backtest no_drift no_skill not_judged partial_periods rows_dropped rows_sampled
    short_series split_period stuck survey_design unconnected_areas unobserved_combination unseen_level
    unstable_mean
"""
# No screen asks for what leads to these.
FINDINGS_OUT_OF_REACH = """
    active_learning_helps already_labelled association_only constant_factors default_thresholds
    different_coding different_scales different_terms low_bfmi max_treedepth missing_outcomes
    missing_shifted no_clear_gain no_events no_uncertainty refit_shift separate_indices
    uncalibrated undefined_quantity unknown_outcome unreliable_sensitivity weighted_totals
"""
PROBLEMS_OUT_OF_REACH = """
    invalid_option invalid_parameter no_standard_errors not_converged nothing_to_label prior_only too_large
"""
ANALYSES_OUT_OF_REACH = re.compile("stan_programs|risk_matrix|proportions|posterior")


@pytest.fixture
def advice(visitor):
    visitor.goto("/")
    return visitor.evaluate_handle("import('/console/advice.js')")


def test_no_finding_is_forgotten(advice):
    own = advice.evaluate("(it) => Object.keys(it.FOR_FINDINGS)")
    assert {*own, *AS_GIVEN.split(), *FINDINGS_OUT_OF_REACH.split()} == FINDINGS
    assert set(advice.evaluate("(it) => Object.keys(it.FOR_PROBLEMS)")) <= PROBLEMS


def refusals(path):
    """The code and text of each InputError in a module, with X for whatever is worked out."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assigned = sorted((each for each in nodes if isinstance(each, ast.Assign)), key=lambda each: -each.lineno)

    def text(node):
        match node:
            case ast.Constant(value=value):
                return str(value)
            case ast.JoinedStr(values=parts):
                return "".join(
                    text(each.value if isinstance(each, ast.FormattedValue) else each) for each in parts
                )
            case ast.Name(id=name):
                for each in assigned:
                    if each.end_lineno < node.lineno and ast.unparse(each.targets[0]) == name:
                        return text(each.value)
        return "X"

    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="InputError"), args=[ast.Constant(value=code), detail, *_]):
                yield code, text(detail)


def test_no_refusal_ends_by_naming_a_route_or_a_field(advice):
    paths = Path(riskfit.__file__).parent.rglob("*.py")
    found = [each for path in paths if not ANALYSES_OUT_OF_REACH.search(str(path)) for each in refusals(path)]
    texts = advice.evaluate("(it, all) => all.map(([code, text]) => it.refusalOf(text, code))", found)
    assert len(texts) > 200
    left = {
        code: text
        for (code, _), text in zip(found, texts, strict=True)
        if API_LANGUAGE.search(text.partition(". ")[2]) and code not in PROBLEMS_OUT_OF_REACH.split()
    }
    assert left == {}


def test_every_name_in_advice_is_a_controls(advice):
    texts = advice.evaluate("(it) => [it.FOR_FINDINGS, it.FOR_PROBLEMS].flatMap(Object.values).flat()")
    screens = "".join(path.read_text() for path in FILES.rglob("*.js") if path.name != "advice.js")
    names = {name for text in texts for name in re.findall("“([^:”]+)", text)}
    assert len(names) > 15
    assert {name for name in names if f'"{name}"' not in screens} == set()
    assert [text for text in texts if API_LANGUAGE.search(text)] == []


def test_a_refusal_leads_to_the_screen_that_mends_it_and_back_to_the_question(page):
    drop(page, rows=pl.DataFrame({"year": [2000 + at // 2 for at in range(24)], "injuries": range(24)}))
    click(page, "What comes next?", "link")
    expect(control(page, "Time")).to_have_accessible_description(
        re.compile("both for 2000.*“Count by period”")
    )
    click(page, "Count by period", "link")
    click(page, "Count")
    expect(page.locator("h1")).to_have_text("What comes next?")
    expect(page.get_by_text("Ready.")).to_be_visible()


def test_a_findings_button_leads_from_the_job_to_its_control(page):
    ages = [999 if at % 20 == 0 else 20 + at % 50 for at in range(200)]
    drop(page, people=pl.DataFrame({"age": ages, "injuries": [at % 5 for at in range(200)]}))
    click(page, "A model of your own", "link")
    control(page, "Formula").fill("injuries ~ age")
    control(page, "Family").select_option("poisson")
    click(page, "Get the answer")
    expect(page.locator(".lead").first).to_be_visible()
    finding = page.locator(".finding", has_text="“Odd values are real”")
    finding.get_by_role("link", name="Change this model").click()
    page.get_by_text("More about the data", exact=True).click()
    with page.expect_response(lambda each: "real_values" in (each.request.post_data or "")) as checked:
        page.get_by_role("group", name="Odd values are real").get_by_label("age").check()
    assert checked.value.json()["model"]["real_values"] == ["age"]

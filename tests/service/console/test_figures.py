"""Figures that would look right and be wrong."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from riskfit.examples import EXAMPLES
from service.store.database import new_id
from tests.service.console.controls import click, control, figures

PROJECT = new_id("figures")
QUICK = {"chains": 2, "draws": 600, "seed": 1}


@pytest.fixture(scope="module")
def owner(service):
    with service.client(service.new_key(PROJECT)) as api:
        yield api


@pytest.fixture(scope="module")
def dataset(owner):
    random = np.random.default_rng(1)
    columns = {
        "id": np.arange(60) + 2**53 + 1,
        "lat": np.linspace(59.12, 59.14, 60).round(4),
        "cost": random.lognormal(7, 0.5, 60),
        "harm": random.choice(["slight", "2", "1"], 60),
    }
    return owner.upload(pl.DataFrame(columns), types="harm:text")


@pytest.fixture(scope="module")
def line(owner, dataset):
    return owner.fit(dataset, {"formula": "log(cost) ~ lat", "family": "gaussian"}, sampler=QUICK)


@pytest.fixture
def page(visitor, service):
    """Signed in with a read-only key."""
    visitor.goto("/")
    control(visitor, "API key").fill(service.new_key(PROJECT, read_only=True))
    click(visitor, "Sign in")
    return visitor


def test_a_profile_keeps_the_digits_that_tell_values_apart(page, dataset):
    page.goto(f"/datasets/{dataset['id']}")
    expect(page.get_by_role("cell", name="59.12 to 59.14, mean 59.13")).to_be_visible()
    expect(page.get_by_role("cell", name=str(2**53 + 1), exact=True)).to_be_visible()


def test_an_exposure_gets_a_family_that_it_multiplies(page, dataset):
    page.goto(f"/datasets/{dataset['id']}/model?kind=regression")
    control(page, "Outcome").select_option("cost")
    control(page, "Exposure").select_option("lat")
    expect(control(page, "Family").locator(":checked")).to_have_text("Suggested: gamma")


def test_a_prediction_names_its_response_and_is_dropped_if_the_form_changed(page, line):
    page.goto(f"/jobs/{line['id']}/predict")
    control(page, "lat").fill("59.13")
    click(page, "Predict")
    expect(page.locator(".lead")).to_contain_text("for log(cost): ")

    def change_meanwhile(route):
        control(page, "lat").fill("59.14")
        route.continue_()

    page.route("**/predictions", change_meanwhile)
    with page.expect_response("**/predictions"):
        click(page, "Predict")
    expect(page.get_by_role("button", name="Predict")).to_be_enabled()
    expect(page.locator(".lead")).to_have_count(0)


@pytest.mark.parametrize("locale", ["en-GB", "de-DE"])
def test_a_typed_number_is_read_as_it_was_meant_or_refused(page, owner, line, locale):
    page.goto(f"/jobs/{line['id']}/predict")
    (row,) = owner.post(line["links"]["predictions"], json={"rows": [{"lat": 0.43}]}).json()["data"]
    for text in ("0,43", "0.43", "43%"):
        control(page, "lat").fill(text)
        click(page, "Predict")
        expect(page.get_by_text("For lat 0.43.")).to_be_visible()
        shown = figures(page.locator(".lead strong"))[0]
        assert shown == pytest.approx(row["median"], rel=0.01, abs=0.51)
    doubt = "can be read in two ways"
    cases = {
        "1,500": doubt,
        "1.500": doubt if locale == "de-DE" else "For lat 1.5.",
        "12k": "is not a number",
    }
    for text, expected in cases.items():
        control(page, "lat").fill(text)
        click(page, "Predict")
        expect(page.get_by_text(expected)).to_be_visible()


def test_an_ordered_outcome_gives_probabilities_alone_and_in_order(page, owner, dataset):
    levels = ["slight", "2", "1"]
    job = owner.fit(dataset, {"formula": "harm ~ 1", "family": "cumulative", "levels": levels}, sampler=QUICK)
    page.goto(f"/jobs/{job['id']}/predict")
    click(page, "Predict")
    expect(page.locator("td:first-child")).to_have_text(levels)
    expect(control(page, "What to predict")).to_have_count(0)


def test_a_change_is_dated_and_a_read_only_key_gets_its_report(page, owner):
    model = {"kind": "change_point", "time": "year", "count": "accidents", "exposure": "flights"}
    job = owner.fit(owner.upload(EXAMPLES["yearly"].table()), model, sampler=QUICK)
    page.goto(f"/jobs/{job['id']}")
    sentences = owner.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"]
    expect(page.locator(".lead")).to_have_text(sentences)
    assert "2001" in " ".join(sentences)
    expect(page.locator("header")).to_contain_text(f"Project {PROJECT}, read-only")
    expect(page.get_by_role("link", name="Change this model")).to_be_hidden()
    click(page, "Open the report", "link")
    page.wait_for_url(f"**/jobs/{job['id']}/report")  # It holds no token that could expire.
    page.reload()
    expect(page.locator("#answer")).to_contain_text(sentences[0])

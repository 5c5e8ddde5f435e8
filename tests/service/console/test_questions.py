"""Each question from a dropped file to its answer, on a phone's screen, with the roles that are suggested."""

import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from riskfit.examples import EXAMPLES
from tests.service.console.controls import (
    click,
    control,
    drop,
    expect_plot,
    expect_to_fit,
    figures,
    press,
)
from tests.showing import records


@pytest.fixture
def page(page):
    page.set_viewport_size({"width": 390, "height": 800})

    def seeded(route):
        body = route.request.post_data_json
        if body["model"]["kind"] != "classifier":  # The console itself must seed those.
            body["sampler"] = {"seed": 1, "chains": 2}
        route.continue_(post_data=body)

    page.route("**/v1/jobs", lambda route: seeded(route) if route.request.post_data else route.continue_())
    return page


def answer(page):
    """Sends the form, and gives the sentences that open the job's page."""
    expect(page.get_by_text("Ready.")).to_be_visible()
    expect_to_fit(page)
    click(page, "Get the answer")
    expect(page.locator(".lead").first).to_be_visible(timeout=180_000)
    expect_to_fit(page)
    return " ".join(page.locator(".lead").all_inner_texts())


def test_what_matters_by_keyboard_alone(page):
    random = np.random.default_rng(1)
    night, traffic = np.arange(120) % 2, random.uniform(5, 15, 120).round(1)
    drop(
        page,
        roads=pl.DataFrame(
            {"night": night, "traffic": traffic, "crashes": random.poisson(traffic * 2**night)}
        ),
    )
    press(page, "What matters?").press("Enter")
    expect(control(page, "Exposure")).to_have_value("traffic")
    press(page, "Get the answer").press("Enter")
    expect(page.locator(".lead").first).to_be_visible(timeout=180_000)
    press(page, "Effects").press("Enter")
    press(page, "Factor").type("night")
    press(page, "Show the effect").press("Enter")
    _, lower, upper = figures(page.locator("td[data-column=Ratio]"))
    assert 1.5 < lower < 2 < upper < 2.5
    assert figures(page.locator(".lead strong")) == figures(page.locator("td[data-column=Difference]"))
    expect_to_fit(page)

    press(page, "Cross-validate").press("Enter")
    expect(control(page, "What should it predict?")).to_be_visible()
    press(page, "What should it predict?").press("Tab")
    page.get_by_role("button", name="Cross-validate").press("Enter")
    expect(page.get_by_text("To score another model")).to_be_visible()


def test_who_stands_out(page):
    random = np.random.default_rng(2)
    names = np.repeat([f"H{at:02}" for at in range(15)], 3)
    deaths = random.binomial(200, np.where(names == "H07", 0.3, 0.1))
    drop(
        page,
        hospitals=pl.DataFrame({"hospital": names, "patients": 200 + np.arange(45) % 2, "deaths": deaths}),
    )
    click(page, "Who or where stands out?", "link")
    said = answer(page)
    click(page, "League table", "link")
    expect(page.locator(".lead")).to_have_text("Standing out as high: H07.")
    adjusted = page.locator("td[data-column^=Adjusted]").first
    assert 25 < figures(adjusted)[0] < 35
    assert adjusted.inner_text().strip() in said
    expect_plot(page, "H07")
    expect_to_fit(page)

    click(page, "Worst first", "link")
    expect(page.locator("td").first).to_have_text("H07")
    _, lower, upper = figures(page.locator("td[data-column^=Excess]").first)
    assert lower < 600 * 0.19 < upper
    expect_to_fit(page)

    click(page, "Open the report", "link")
    expect(page.locator("#answer")).to_contain_text("H07")
    expect_plot(page, "H07")
    expect_to_fit(page)
    page.emulate_media(media="print")
    expect(page.locator("#request")).to_be_hidden()


@pytest.mark.parametrize("locale", ["de-DE"])
def test_a_rare_rate_has_one_scale_in_sentence_table_plot_and_prediction(page, service, key):
    random, fleet = np.random.default_rng(8), np.repeat(range(8), 4)
    hours = random.uniform(4e7, 6e7, 32).round()
    fires = random.poisson(hours * 7e-7 * np.where(fleet == 3, 2, 1))
    drop(page, fleets=pl.DataFrame({"operator": [f"O{at}" for at in fleet], "hours": hours, "events": fires}))
    click(page, "Who or where stands out?", "link")
    said = answer(page)
    with page.expect_request("**/plots/league?*") as drawn:
        click(page, "League table", "link")
    with service.client(key) as api:
        chart = api.get(drawn.value.url.partition("?")[0]).json()
    expect(page.get_by_text("rate of events per 100 million hours")).to_be_visible()
    adjusted = page.locator("td[data-column^=Adjusted]").first
    assert adjusted.inner_text().strip() in said
    dot = next(each for each in records(chart) if "O3" in each["name"])
    assert figures(adjusted) == pytest.approx([dot["centre"], dot["lower"], dot["upper"]], abs=0.51)

    click(page, "Predict", "link")
    control(page, "operator").fill("O3")
    control(page, "What to predict").select_option("rate")
    click(page, "Predict")
    assert figures(page.locator(".lead strong"))[0] == pytest.approx(dot["centre"], rel=0.03)


def test_a_time_to_an_event_is_told_as_a_risk(page):
    random, guarded, year = np.random.default_rng(9), np.arange(150) % 2, 2000 + np.arange(150) % 3
    days = random.exponential(np.where(guarded, 900, 300)).round() + 1
    ends = random.uniform(300, 900, 150).round()
    table = {"days": np.minimum(days, ends), "state": np.where(days < ends, "broke", "sound")}
    drop(page, machines=pl.DataFrame(table | {"guarded": guarded, "year": year}))
    click(page, "What matters?", "link")
    control(page, "Outcome").select_option("days")
    control(page, "state").uncheck()
    page.get_by_text("More about the data", exact=True).click()
    control(page, "The event happened where").select_option(label="state is broke")
    said = answer(page)
    assert f"{(days < ends).sum()} had the event" in said
    assert said.index("guarded") < said.index("2002")  # The factors were asked about, and not the trend.
    assert max(figures(page.locator(".lead", has_text="2002"))[-2:]) < 30  # Points of risk, and not days.
    click(page, "Effects", "link")
    control(page, "Factor").select_option("guarded")
    click(page, "Show the effect")
    assert page.locator("td[data-column=Ratio]").inner_text().strip() in said


def test_a_labelled_column_of_codes_with_gaps_is_asked_about_as_categories(page):
    random = np.random.default_rng(7)
    road = np.arange(90) % 3 + 1
    speed = pl.Series(random.normal(60, 10, 90).round()).scatter([4, 40, 80], None)
    drop(
        page,
        roads=pl.DataFrame(
            {"rc": road, "speed": speed, "crashes": random.poisson(np.where(road == 2, 20, 10))}
        ),
    )
    control(page, "Label for rc").fill("road class")
    control(page, "rc is a category").check()
    click(page, "What matters?", "link")
    advice = re.compile("Choose what to do under “Missing values”")
    expect(control(page, "Missing values")).to_have_accessible_description(advice)
    control(page, "Missing values").select_option("impute")
    assert "road class" in answer(page)
    click(page, "Effects", "link")
    control(page, "Factor").select_option(label="road class")
    control(page, "To").fill("2")
    click(page, "Show the effect")
    assert 1.7 < figures(page.locator("td[data-column=Ratio]"))[0] < 2.3  # A straight line would give 1.

    page.evaluate("localStorage.clear()")  # As in a colleague's browser.
    with page.expect_response("**/v1/jobs/validate") as checked:
        click(page, "Change this model", "link")
    asked = checked.value.request.post_data_json["model"]
    assert (asked["labels"], asked["categorical"]) == ({"rc": "road class"}, ["rc"])
    click(page, "roads.csv", "link")
    page.reload()
    expect(control(page, "Label for rc")).to_have_value("road class")
    expect(control(page, "rc is a category")).to_be_checked()
    page.go_back()
    expect(page.get_by_role("checkbox", name="road class")).to_be_checked()


def test_where_stands_out(page):
    points = np.random.default_rng(3).normal([52, 5], 0.5, (60, 2))
    drop(page, events=pl.DataFrame(points, ["lat", "lon"]))
    click(page, "Who or where stands out?", "link")
    click(page, "Get the answer")
    click(page, "Map", "link")
    expect(control(page, "Threshold")).to_have_accessible_description(re.compile("per 100,000 km"))
    control(page, "Threshold").fill("7,5")
    with page.expect_response("**/plots/map?threshold=0.000075&format=narrow-svg"):
        click(page, "Draw")
    expect_plot(page, "Where the rate")
    expect_to_fit(page)


def test_is_it_getting_better(page):
    drop(page, yearly=EXAMPLES["yearly"].table())
    click(page, "Is it getting better?", "link")
    assert "2001" in answer(page)


def test_a_list_of_events_is_counted_on_the_way_to_its_question(page):
    drop(page, accidents="year,place\n" + "".join(f"{2010 + at % 12},P{at}\n" for at in range(125)))
    click(page, "Is it getting better?", "link")
    click(page, "Count by period", "link")
    click(page, "Count")
    expect(page.locator("h1")).to_have_text("Is it getting better?")
    expect(control(page, "Count")).to_have_value("events")


def test_what_comes_next_grows_with_the_exposure_that_is_planned(page):
    injuries = np.random.default_rng(4).poisson(50, 12)
    drop(
        page, plant=pl.DataFrame({"year": range(2012, 2024), "hours": [10.0, 10.5] * 6, "injuries": injuries})
    )
    click(page, "What comes next?", "link")
    answer(page)
    click(page, "Forecast", "link")
    expect(control(page, "hours")).to_have_value("10.5")
    control(page, "Periods ahead").fill("2")
    control(page, "hours").fill("20,5")
    click(page, "Forecast")
    expect(page.locator("td:first-child")).to_have_text(["2024", "2025", "In all"])
    total = figures(page.locator("td").last)[0]
    assert 160 < total < 240
    expect(page.locator(".lead")).to_contain_text(f"{total:.0f}")


def test_did_the_measure_work_at_some_sites(page):
    site, year = np.repeat(range(30), 2), np.tile([2022, 2023], 30)
    treated = (site < 10) & (year == 2023)
    crashes = np.random.default_rng(5).poisson(np.where(treated, 15, 30))
    drop(page, sites=pl.DataFrame({"site": site, "year": year, "crashes": crashes}))
    click(page, "Did the measure work?", "link")
    click(page, "Some sites had it", "link")
    click(page, "New column", "link")
    control(page, "Name").fill("treated")
    control(page, "Column").select_option("year")
    control(page, "Value").fill("2023")
    click(page, "Add a condition")
    control(page, "Column").last.select_option("site")
    control(page, "Test").last.select_option(label="is one of")
    for each in range(10):
        control(page, str(each)).check()
    expect_to_fit(page)
    click(page, "Add the column")
    assert re.search(r"\b(4[2-9]|5[0-8])%", answer(page))
    click(page, "Change this model", "link")
    control(page, "year").check()
    expect(control(page, "Formula")).to_have_value("crashes ~ year")


def test_did_the_measure_work_in_a_list_of_accidents(page):
    days = "".join(f"{2022 + at // 48}-{1 + at // 4 % 12:02}-{1 + at % 4 * 9:02}\n" for at in range(96))
    drop(page, accidents=f"day\n{days}")
    click(page, "Did the measure work?", "link")
    expect(control(page, "Start of the measure")).to_have_attribute("aria-invalid", "true")
    control(page, "Start of the measure").fill("2023-07")
    assert "not clearly" in answer(page)


def test_how_severe_takes_many_factors_with_no_ticking_or_typing(page):
    flags = np.random.default_rng(6).integers(0, 2, (200, 20))
    table = pl.DataFrame(flags, [f"factor{at}" for at in range(20)])
    drop(page, cases=table.with_columns(grade=flags[:, 3] + 1))
    click(page, "How severe will it be?", "link")
    click(page, "New column", "link")
    control(page, "Name").fill("severity")
    control(page, "It holds").select_option("Values renamed or merged")
    control(page, "Column").select_option("grade")
    for at, name in enumerate(["minor", "serious"]):
        page.get_by_label(re.compile(rf"^{at + 1} \(")).fill(name)
    click(page, "Add the column")
    # The grade would give the answer away, and so is not among them.
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(20)
    control(page, "Method").select_option(label="Logistic regression")
    answer(page)
    click(page, "Predict", "link")
    control(page, "factor3").check()
    click(page, "Predict")
    expect(page.locator(".lead")).to_have_text("The label is serious.")

    click(page, "Change this model", "link")
    control(page, "factor3").uncheck()
    answer(page)
    click(page, "Jobs", "link")
    for at in range(2):
        page.get_by_role("checkbox").nth(at).check()
    click(page, "Compare")
    expect(page.get_by_role("region", name="Models compared").get_by_role("link")).to_have_text(
        [f"Logistic regression, from {count} columns" for count in (20, 19)]
    )
    expect(page.locator(".finding", has_text="factor3")).to_be_visible()  # It gives the answer away.
    expect_to_fit(page)

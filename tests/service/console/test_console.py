import re

import polars as pl
import pytest
from playwright.sync_api import expect

from harness.serving import riskfit
from riskfit.examples import EXAMPLES
from tests.service.console.controls import (
    click,
    control,
    drop,
    expect_plot,
    expect_to_fit,
    figures,
)
from tests.showing import GROUP, LEVELS, OUTCOME, SLOPE, hostile_table


def test_the_printed_link_signs_in_once_and_leaves_the_address(visitor, service):
    link = riskfit("console", "--data-dir", service.data_dir).stdout.strip()
    for _ in range(2):  # A used link does not sign out whoever used it.
        visitor.goto("about:blank")
        visitor.goto(link)
        expect(visitor.get_by_role("button", name="Load crashes")).to_be_visible()
        assert visitor.url == f"{service.url}/"
    click(visitor, "Sign out")
    visitor.goto(link)
    expect(visitor.get_by_role("alert")).to_contain_text("riskfit console")
    control(visitor, "API key").fill("rf_wrong")
    click(visitor, "Sign in")
    expect(visitor.get_by_role("alert")).to_contain_text("unknown, revoked or expired")


def test_a_link_that_was_cut_short_is_refused(visitor):
    visitor.goto("/#ticket=rfl_17…")
    expect(visitor.get_by_role("alert")).to_contain_text("unknown, used or expired")


def test_a_late_answer_does_not_take_the_user_from_the_page_they_moved_to(page):
    def move_on(route):
        click(page, "Jobs", "link")
        route.continue_()

    page.route("**/v1/examples/yearly", move_on)
    button = page.get_by_role("button", name="Load yearly").element_handle()
    button.click()
    button.wait_for_element_state("hidden")
    button.evaluate("async (it) => { while (it.ariaDisabled) await new Promise(requestAnimationFrame); }")
    assert page.url.endswith("/jobs")


def test_hostile_names_stay_text_from_a_dropped_file_to_a_prediction_on_a_narrow_screen(page, service, key):
    page.set_viewport_size({"width": 360, "height": 700})
    drop(page, hostile=hostile_table())
    expect(page.get_by_role("cell", name=OUTCOME).first).to_be_visible()
    expect_to_fit(page)

    click(page, "A model of your own", "link")
    expect(control(page, "Formula")).to_be_visible()
    control(page, "Outcome").select_option(OUTCOME)
    control(page, "Group").select_option(GROUP)
    page.get_by_role("checkbox", name=SLOPE).check()
    expect(page.get_by_text("Ready.")).to_be_visible()
    expect_to_fit(page)
    click(page, "Get the answer")
    page.get_by_text("How it was worked out").click()
    expect(page.get_by_role("cell", name=f"sd_{GROUP}__Intercept")).to_be_visible()
    expect_to_fit(page)

    click(page, "Plots", "link")
    click(page, "Ranking", "link")
    page.reload()
    expect_plot(page, f"Each {GROUP}")
    expect_to_fit(page)

    click(page, "Predict", "link")
    control(page, SLOPE).fill("0.5")
    control(page, GROUP).fill(LEVELS[0])
    click(page, "Predict")
    with service.client(key) as api:
        (job,) = api.get("/v1/jobs").json()["data"]
        (row,) = api.post(
            job["links"]["predictions"], json={"rows": [{SLOPE: 0.5, GROUP: LEVELS[0]}]}
        ).json()["data"]
    assert figures(page.locator(".lead strong"))[0] == pytest.approx(row["median"], abs=0.06)
    control(page, GROUP).fill("elsewhere")
    expect(page.locator(".lead")).to_have_count(0)
    click(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("elsewhere")
    expect_to_fit(page)

    click(page, "Download", "link")
    with page.expect_download() as saved:
        click(page, "Draws (Parquet)")
    assert saved.value.suggested_filename.startswith("hostile csv - ")
    assert pl.read_parquet(saved.value.path()).height == 4000


def test_a_typed_formulas_errors_show_in_place_and_a_finding_leads_to_a_comparison(page):
    click(page, "Load yearly")
    click(page, "A model of your own", "link")
    control(page, "Family").select_option("poisson")
    formula = control(page, "Formula")
    formula.fill("accidents ~ new_rules + * year")
    expect(page.locator("mark")).to_have_text("*")
    expect(formula).to_have_attribute("aria-invalid", "true")
    formula.fill("accidents ~ new_rule")
    expect(formula).to_have_accessible_description(re.compile("Did you mean 'new_rules'"))
    formula.fill("accidents ~ new_rules + offset(log(flights))")
    click(page, "Get the answer")
    page.get_by_role("button", name="Fit the suggested model").first.click()
    expect(page.get_by_text("with the family negbinomial")).to_be_attached()

    click(page, "Jobs", "link")
    expect(page.get_by_role("checkbox")).to_have_count(2)
    page.get_by_role("checkbox").first.check()
    page.get_by_role("link", name="yearly (example)").first.click()
    click(page, "Its jobs", "link")  # Ticks last from page to page.
    page.get_by_role("checkbox").last.check()
    click(page, "Compare")
    expect(page.locator(".lead")).to_contain_text("“negbinomial: accidents ~")
    expect_plot(page, "Models compared")
    page.go_back()
    expect(page).to_have_title("Jobs · riskfit")


def test_a_running_job_shows_its_progress_and_can_be_cancelled(page, service, key):
    example = EXAMPLES["patients"]
    with service.client(key) as api:
        body = {"dataset": api.upload(example.table())["id"], "sampler": {"draws": 20_000}}
        job = api.post(
            "/v1/jobs", json=body | {"model": {"formula": example.formula, "family": example.family}}
        ).json()
    page.goto(f"/jobs/{job['id']}")
    expect(page.get_by_role("progressbar")).to_be_visible()
    click(page, "Cancel")
    expect(page.get_by_text("It was cancelled.")).to_be_visible()


def test_empty_and_failed_states_say_what_to_do(page):
    click(page, "Load yearly")
    click(page, "Delete")
    expect(page.get_by_text("No datasets yet")).to_be_visible()

    page.route("**/v1/jobs", lambda route: route.abort(), times=1)
    click(page, "Jobs", "link")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    click(page, "Try again")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.goto("/jobs/job_0")
    expect(page.get_by_role("alert")).to_contain_text("job_0")


def test_the_suggested_family_is_the_services_own_until_the_user_chooses(page, service, key):
    with service.client(key) as api:
        rows = "".join(f"{at % 7},{'died' if at % 3 else 'lived'},{at / 9}\n" for at in range(60))
        dataset = api.upload(f"crashes,fate,km\n{rows}".encode())["id"]
    page.goto(f"/datasets/{dataset}/model?kind=regression")
    family = control(page, "Family")
    control(page, "Outcome").select_option("crashes")
    expect(family.locator(":checked")).to_have_text("Suggested: poisson")
    family.select_option("negbinomial")
    page.get_by_role("checkbox", name="km").check()
    expect(page.get_by_text("Ready.")).to_be_visible()
    control(page, "Outcome").select_option("fate")
    expect(family).to_have_value("negbinomial")

    family.select_option("")
    expect(page.get_by_role("group", name="Event")).to_contain_text(
        "Choose the one that counts under “Event”"
    )
    control(page, "The value that counts").select_option("died")
    expect(family.locator(":checked")).to_have_text("Suggested: bernoulli")
    expect(page.get_by_text("Ready.")).to_be_visible()


def test_a_typed_formula_outlasts_the_columns_and_back_and_its_job_can_be_changed(page):
    click(page, "Load yearly")
    click(page, "A model of your own", "link")
    formula, typed = control(page, "Formula"), "accidents ~ log(flights)"
    formula.fill(typed)
    control(page, "Outcome").select_option("accidents")
    page.get_by_text("More settings").click()
    control(page, "Other settings").fill('{"priors": {"b": "normal(0, 2)"}}')
    click(page, "Get the answer")
    click(page, "Change this model", "link")
    expect(formula).to_have_value(typed)
    expect(control(page, "Family")).to_have_value("poisson")
    expect(control(page, "Other settings")).to_have_value('{"priors":{"b":"normal(0, 2)"}}')
    page.go_back()
    page.go_back()
    expect(control(page, "Outcome")).to_have_value("accidents")
    expect(formula).to_have_value(typed)
    click(page, "Use the columns")
    expect(formula).to_have_value("accidents ~ 1")


def test_levels_and_survey_weights_are_picked_and_outlast_a_reload(page):
    harms = ["slight", "serious", "fatal"]
    drop(
        page,
        sample="harm,weight,age\n" + "".join(f"{harms[at % 3]},{1.5 + at % 4},{at}\n" for at in range(60)),
    )
    click(page, "What matters?", "link")
    control(page, "Outcome").select_option("harm")
    for place, harm in zip(["Lowest", "Level 2", "Highest"], harms, strict=True):
        control(page, place).select_option(harm)
    page.get_by_text("More about the data", exact=True).click()
    control(page, "How many each row stands for").select_option("weight")
    expect(page.get_by_text("Ready.")).to_be_visible()
    page.goto("about:blank")
    with page.expect_response("**/v1/jobs/validate") as checked:
        page.go_back()
    model = checked.value.json()["model"]
    assert (model["levels"], model["survey"]["weights"], model["predictors"]) == (harms, "weight", ["age"])


def test_a_classifiers_clusters_can_be_named(page, service, key):
    with service.client(key) as api:
        rows = "".join(f"c{at // 2},{at % 11},{'yes' if at % 3 else 'no'}\n" for at in range(200))
        dataset = api.upload(f"crash,age,hurt\n{rows}".encode())["id"]
    page.goto(f"/datasets/{dataset}/model?kind=classifier")
    expect(page.get_by_role("checkbox", name="age")).to_be_checked()
    control(page, "One case is").select_option(label="crash")
    with page.expect_response("**/v1/jobs/validate") as checked:
        control(page, "Class to predict").select_option("hurt")
    assert checked.value.json()["model"]["clusters"] == ["crash"]


def test_the_reference_needs_no_key_and_shows_every_route(visitor, api):
    visitor.goto("/docs")
    document = api.get("/openapi.json").json()
    count = sum(map(len, [*document["paths"].values(), *document["webhooks"].values()]))
    expect(visitor.locator(".opblock").first).to_contain_text("Create Dataset")
    assert len(set(visitor.locator(".opblock-summary").all_inner_texts())) == count
    visitor.locator("#operations-jobs-get_job .opblock-summary-control").click()
    expect(visitor.get_by_text("Seconds to hold the answer")).to_be_visible()


def test_a_route_can_be_tried_in_the_reference_with_the_consoles_key(page):
    click(page, "API", "link")
    page.locator("#operations-jobs-list_jobs .opblock-summary-control").click()
    click(page, "Try it out")
    with page.expect_response("**/v1/jobs?*") as answered:
        click(page, "Execute")
    assert answered.value.json() == {"data": [], "next": None}
    expect(page.locator(".live-responses-table")).to_contain_text('"next": null')

import re

import polars as pl
from playwright.sync_api import expect

from harness.serving import riskfit
from riskfit.examples import EXAMPLES
from tests.service.console.controls import click, control
from tests.showing import GROUP, LEVELS, OUTCOME, SLOPE, hostile_table

DROP = """(zone, text) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "dropped.csv"));
    zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


def expect_plot(page, description):
    image = page.get_by_role("img", name=description)
    expect(image).to_be_visible()
    expect(image).not_to_have_js_property("naturalWidth", 0)


def expect_no_sideways_scroll(page):
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def press(page, name):
    """Tabs to the control of that text or label, and gives it."""
    expect(page.locator(".loading")).to_have_count(0)
    for _ in range(60):
        page.keyboard.press("Tab")
        if (
            page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent.trim()")
            == name
        ):
            return page.keyboard
    raise AssertionError(f"{name} cannot be reached by keyboard")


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


def test_from_an_example_to_a_studys_report_by_keyboard_alone(page):
    press(page, "Load yearly").press("Enter")
    expect(page.get_by_role("cell", name="flights").first).to_be_visible()
    press(page, "Build a model").press("Enter")
    expect(control(page, "Outcome")).to_be_visible()
    press(page, "Outcome").type("accidents")
    press(page, "Exposure").type("flights")
    press(page, "new_rules").press("Space")
    press(page, "Fit").press("Enter")
    expect(page.get_by_text("The recommended model is the negbinomial")).to_be_visible()
    expect_plot(page, "Models compared")
    press(page, "Open the report").press("Enter")
    expect(page.locator("#answer")).to_contain_text("With new_rules at 1 and not 0")
    expect_plot(page, "Effects")


def test_hostile_names_stay_text_from_a_dropped_file_to_a_prediction_on_a_narrow_screen(page, service, key):
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".drop").evaluate(DROP, hostile_table().write_csv())
    expect(page.get_by_role("cell", name=OUTCOME, exact=True)).to_be_visible()
    expect_no_sideways_scroll(page)

    click(page, "Build a model", "link")
    click(page, "One model", "link")
    expect(control(page, "Formula")).to_be_visible()
    control(page, "Outcome").select_option(OUTCOME)
    control(page, "Group").select_option(GROUP)
    page.get_by_role("checkbox", name=SLOPE).check()
    expect(page.get_by_text("Ready to fit")).to_be_visible()
    expect_no_sideways_scroll(page)
    click(page, "Fit")
    expect(page.get_by_role("cell", name=f"sd_{GROUP}__Intercept")).to_be_visible()
    expect_no_sideways_scroll(page)

    click(page, "Plots", "link")
    click(page, "league", "link")
    page.reload()
    expect_plot(page, f"Each {GROUP}")
    expect_no_sideways_scroll(page)

    click(page, "Predict", "link")
    control(page, SLOPE).fill("0.5")
    control(page, GROUP).fill(LEVELS[0])
    click(page, "Predict")
    with service.client(key) as api:
        (job,) = api.get("/v1/jobs").json()["data"]
        (row,) = api.post(
            job["links"]["predictions"], json={"rows": [{SLOPE: 0.5, GROUP: LEVELS[0]}]}
        ).json()["data"]
    expect(page.locator(".lead strong")).to_contain_text(f"{row['median']:.3g} (")
    control(page, GROUP).fill("elsewhere")
    expect(page.locator(".lead")).to_have_count(0)
    click(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("elsewhere")
    expect_no_sideways_scroll(page)

    click(page, "Download", "link")
    with page.expect_download() as saved:
        click(page, "Draws (Parquet)")
    assert pl.read_parquet(saved.value.path()).height == 4000


def test_a_typed_formulas_errors_show_in_place_and_a_finding_leads_to_a_comparison(page):
    click(page, "Load yearly")
    click(page, "Build a model", "link")
    click(page, "One model", "link")
    control(page, "Family").select_option("poisson")
    formula = control(page, "Formula")
    formula.fill("accidents ~ new_rules + * year")
    expect(page.locator("mark")).to_have_text("*")
    expect(formula).to_have_attribute("aria-invalid", "true")
    formula.fill("accidents ~ new_rule")
    expect(formula).to_have_accessible_description(re.compile("Did you mean 'new_rules'"))
    formula.fill("accidents ~ new_rules + offset(log(flights))")
    click(page, "Fit")
    page.get_by_role("button", name="Fit next_model").first.click()
    expect(page.get_by_text("negbinomial · succeeded")).to_be_visible()

    click(page, "Jobs", "link")
    expect(page.get_by_role("checkbox")).to_have_count(2)
    for box in page.get_by_role("checkbox").all():
        box.check()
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
    file = {"name": "dates.csv", "mimeType": "text/csv", "buffer": b"day,n\n03/04/2020,1\n05/04/2020,2\n"}
    page.get_by_label("Drop a file").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("date_order")
    control(page, "date_order").select_option("dmy")
    click(page, "Try again")
    expect(page.get_by_role("cell", name="2020-04-03", exact=True)).to_be_visible()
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
    expect(family).to_have_value("poisson")
    family.select_option("negbinomial")
    page.get_by_role("checkbox", name="km").check()
    expect(page.get_by_text("Ready to fit")).to_be_visible()
    expect(family).to_have_value("negbinomial")

    control(page, "Outcome").select_option("fate")
    expect(control(page, "Event")).to_have_attribute("aria-invalid", "true")
    control(page, "Event").fill("died")
    expect(family).to_have_value("bernoulli")
    expect(page.get_by_text("Ready to fit")).to_be_visible()


def test_a_classifiers_clusters_can_be_named(page, service, key):
    with service.client(key) as api:
        rows = "".join(f"c{at // 2},{at % 11},{'yes' if at % 3 else 'no'}\n" for at in range(200))
        dataset = api.upload(f"crash,age,hurt\n{rows}".encode())["id"]
    page.goto(f"/datasets/{dataset}/model?kind=classifier")
    page.get_by_role("checkbox", name="age").check()
    control(page, "Clusters").select_option(label="crash")
    with page.expect_response("**/v1/jobs/validate") as checked:
        control(page, "Target").select_option("hurt")
    assert checked.value.json()["model"]["clusters"] == ["crash"]


def test_a_list_of_accidents_becomes_a_time_series(page, service, key):
    with service.client(key) as api:
        days = "".join(f"{2022 + at // 48}-{1 + at // 4 % 12:02}-{1 + at % 4 * 9:02}\n" for at in range(96))
        dataset = api.upload(f"day\n{days}".encode())["id"]
    page.goto(f"/datasets/{dataset}/model?kind=time_series")
    control(page, "Time").select_option("day")
    control(page, "Period").select_option("month")
    control(page, "Intervention").fill("2023-07")
    control(page, "Intervention").press("Enter")
    expect(page.locator(".lead").first).to_contain_text("did not clearly change", timeout=120_000)
    expect(page.locator("figure img")).to_have_count(3, timeout=60_000)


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

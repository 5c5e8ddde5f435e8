"""Uploading a table, shaping it and reading its rates."""

import os

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.service.console.controls import click, control, drop, expect_plot, expect_to_fit

DATES = "day,n\n03/04/2020,1\n05/04/2020,2\n"


def test_each_dropped_file_gets_its_own_question_and_no_answer_reaches_the_next(page):
    drop(page, plain="a,b\n1,2\n3,4\n", dates=DATES, amounts="site;km\na;1.500\nb;2.250\n")
    expect(page.get_by_role("link", name="plain.csv")).to_be_visible()
    expect(page.get_by_role("alert").first).to_contain_text("row 1 holds '03/04/2020'. Which date is that?")
    expect(page.get_by_role("alert").last.get_by_role("button")).to_have_text(["1.5", "1500"])
    page.get_by_role("button", name="3 April 2020").click()
    expect(page.get_by_role("link", name="dates.csv")).to_be_visible()

    drop(page, again=DATES)
    page.get_by_role("button", name="4 March 2020").click()
    expect(page.get_by_role("cell", name="2020-03-04", exact=True)).to_be_visible()


def test_a_mended_file_is_asked_for_again(page, tmp_path):
    file = tmp_path / "sites.csv"
    file.write_text("site,n,n\na,1,2\nb,3,4\n")
    page.get_by_label("Drop files").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("give “Repeated names: number”")
    file.write_text("site,n,m\na,1,2\nb,3,4\n")
    os.utime(file, (0, file.stat().st_mtime + 10))
    click(page, "Try again")
    expect(page.get_by_role("alert")).to_contain_text("The file has changed")
    with page.expect_file_chooser() as chooser:
        click(page, "Choose the file again")
    chooser.value.set_files(file)
    expect(page.get_by_role("heading", name="sites.csv", level=1)).to_be_visible()


@pytest.mark.parametrize("locale", ["de-DE"])
def test_a_list_of_events_is_filtered_counted_and_turned_into_rates(page):
    page.set_viewport_size({"width": 390, "height": 800})
    events = ["01-05,0.4,1", "01-09,0.5,2", "01-20,0.7,3", "03-02,0.9,4", "04-30,0.6,0"]
    drop(page, events="day,depth (m),hurt\n" + "".join(f"2024-{each}\n" for each in events))
    control(page, "Label for hurt").fill("people hurt")
    expect_to_fit(page)

    click(page, "Filter", "link")
    control(page, "Column").select_option("depth (m)")
    control(page, "Test").select_option(label="is above")
    control(page, "Value").fill("0,43")
    click(page, "Keep these rows")
    expect(page.locator("h1")).to_have_text("events.csv, where depth (m) is above 0.43")

    click(page, "Count by period", "link")
    control(page, "people hurt").check()
    click(page, "Count")
    cells = page.get_by_role("region", name="First rows").locator("td")
    months = [
        ["2024-01-01", "5", "2"],
        ["2024-02-01", "0", "0"],
        ["2024-03-01", "4", "1"],
        ["2024-04-01", "0", "1"],
    ]
    expect(cells).to_have_text([cell for month in months for cell in month])

    click(page, "Rates", "link")
    control(page, "Events").select_option("hurt")
    control(page, "Exposure").select_option("count")
    click(page, "Show the rates")
    expect(page.get_by_role("heading", name="people hurt per unit of count")).to_be_visible()
    expect(page.locator("td:last-child").first).to_contain_text("2.5 (")
    expect_plot(page, "Rates")
    expect_to_fit(page)


def test_columns_are_merged_compared_and_combined_with_nothing_typed_as_a_formula(page):
    page.set_viewport_size({"width": 390, "height": 800})
    drop(page, ships="spill,dead (all),aboard\nYes,1,4\nyes,9,8\nYes,3,6\nn.i.,2,2\n")
    page.locator(".finding", has_text="differ only in case").get_by_role("link", name="New column").click()
    control(page, "Name").fill("spill")
    control(page, "It holds").select_option("Values renamed or merged")
    control(page, "Column").select_option("spill")
    expect(control(page, "yes (1)")).to_have_value("Yes")
    control(page, "n.i. (1)").fill("")
    expect_to_fit(page)
    click(page, "Add the column")
    expect(page.get_by_role("cell", name="Yes (3)")).to_be_visible()

    click(page, "Filter", "link")
    control(page, "Column").select_option("dead (all)")
    control(page, "Test").select_option(label="is at most")
    control(page, "Compared with").select_option("aboard")
    click(page, "Keep these rows")
    expect(page.locator("h1")).to_contain_text("dead (all) is at most aboard")

    click(page, "New column", "link")
    control(page, "Name").fill("aboard")
    control(page, "It holds").select_option("Two columns combined")
    control(page, "First column").select_option("aboard")
    control(page, "Operation").select_option(label="minus")
    control(page, "Second column").select_option("dead (all)")
    click(page, "Add the column")
    expect(page.get_by_role("alert")).to_contain_text("already a column called aboard")
    control(page, "Name").fill("saved")
    click(page, "Add the column")
    cells = page.get_by_role("region", name="First rows").locator("td")
    expect(cells).to_have_text(["Yes", "1", "4", "3", "Yes", "3", "6", "3", "", "2", "2", "0"])


def test_neither_a_part_of_the_outcome_nor_a_months_number_is_suggested_as_a_factor(page):
    random = np.random.default_rng(1)
    crashes = random.poisson(0.8, 240)
    others = {"rollovers": random.binomial(crashes, 0.4), "bends": random.poisson(0.3, 240)}
    drop(page, roads=pl.DataFrame({"crashes": crashes, "month": np.arange(240) % 12 + 1} | others))
    click(page, "What matters?", "link")
    expect(page.get_by_role("checkbox", name="bends")).to_be_checked()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(1)
    control(page, "Exposure").select_option("bends")
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)

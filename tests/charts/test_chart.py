import base64
import json
import threading
from datetime import UTC, datetime

from bs4 import BeautifulSoup

from riskfit.analyses.regression.fitted import affordable, fitted_to
from riskfit.charts import chart as c
from riskfit.charts.narrow import narrowed
from riskfit.charts.report import Provenance, Report, Section, drawing_ahead, page
from tests.analyses.regression.asking import job_of
from tests.analyses.regression.invented import of_family


def test_only_a_band_that_would_flatten_the_data_is_cut_off():
    wild, tame = c.number("y"), c.number("y")
    assert c.capped(wild, [0, 100, None], [20, 50, 40_000])
    assert wild["scale"]["domainMax"] == 150
    # A flat line says nothing of how wide its band should be.
    assert not c.capped(tame, [5, 5.01], [6, 6.5, 7])
    assert "domainMax" not in tame["scale"]


def test_a_sections_charts_are_drawn_once_and_before_they_are_asked_for():
    drawn, has_started, chart = [], threading.Event(), c.chart("Title", [], c.view())

    def to_svg(each):
        drawn.append(each)
        has_started.set()
        return b"<svg/>"

    with drawing_ahead(to_svg) as image:
        Section("Heading", ["Text", chart])
        assert has_started.wait(30)
        assert image(chart) == b"<svg/>"
    Section("Afterwards", [{"mark": "line"}])
    assert drawn == [narrowed(chart)]


def test_a_plots_note_of_fewer_draws_goes_under_a_reports_methods():
    job = job_of(of_family("poisson"))
    notes = affordable(fitted_to(job.results, job.table()), 10**12).notes
    origin = Provenance(job, None, datetime.now(UTC), {}, None, None, 0, [])
    with drawing_ahead(lambda chart: json.dumps(chart["title"]).encode()) as to_svg:
        section = Section("Effects", [c.chart("Title", ["How to read it.", *notes], c.view())])
        shown = BeautifulSoup(page(Report("Title", [], [section], []), origin, to_svg), "html.parser")
    assert shown.img["alt"] == "Title. How to read it."
    assert json.loads(base64.b64decode(shown.img["src"].partition(",")[2]))["subtitle"] == ["How to read it."]
    assert "“Effects” are from 400 of the 4,000 draws." in shown.select_one("#methods").text

import threading

from riskfit.charts import chart as c
from riskfit.charts.narrow import narrowed
from riskfit.charts.report import Section, drawing_ahead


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

import select
import signal
import socket
import time
from contextlib import closing

import pytest

from riskfit.charts import chart as c
from riskfit.charts.intervals import Span, interval_chart
from service.api.renderer import Renderer
from tests.showing import drawn_text

CHART = {"title": "Zürich\u2028→", "data": {"values": [{}]}, "mark": "point"}


def test_a_chart_that_cannot_be_drawn_does_not_stop_the_next():
    with closing(Renderer()) as renderer:
        with pytest.raises(RuntimeError, match="stopped"):
            renderer.render({"mark": "none"}, "svg")
        assert drawn_text(renderer.render(CHART, "svg")) == [CHART["title"]]


def test_a_renderer_that_hangs_is_ended_and_the_next_chart_is_drawn(monkeypatch):
    with closing(Renderer()) as renderer:
        renderer.start()
        renderer._process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as hurried:
            hurried.setattr("service.api.renderer._PATIENCE_S", 0.1)
            with pytest.raises(RuntimeError, match="stopped"):
                renderer.render(CHART, "svg")
        assert drawn_text(renderer.render(CHART, "svg")) == [CHART["title"]]


def test_rehearsing_while_idle_sends_no_image_and_keeps_no_chart_waiting_for_good():
    with closing(Renderer()) as renderer:
        for number in range(4):
            chart = CHART | {"title": f"Chart {number}"}
            assert drawn_text(renderer.render(chart, "svg")) == [chart["title"]]
            time.sleep(0.22)


def test_names_of_two_directions_and_names_cut_within_an_emoji_are_drawn():
    names = ["abc\u2029אבג", "אבג\x85abc", "🚗" * 56, "a" + "🚗" * 55]
    chart = interval_chart("Title", [], [Span(name, 1, 0, 2) for name in names], c.number("centre"))
    with closing(Renderer()) as renderer:
        text = drawn_text(renderer.render(chart, "svg"))
        assert renderer.render(chart, "png").startswith(b"\x89PNG")
    assert {"abc אבג", "אבג abc"} <= set(text)
    assert sum("🚗" in each and each.endswith("…") for each in text) == 2


def test_no_url_is_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server, closing(Renderer()) as renderer:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/rows.json"
        with pytest.raises(RuntimeError, match="stopped"):
            renderer.render(CHART | {"data": {"url": url}}, "svg")
        has_caller, _, _ = select.select([server], [], [], 0)
        assert not has_caller

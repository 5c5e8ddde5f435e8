from contextlib import closing

import pytest

from service.api.renderer import Renderer
from tests.showing import drawn_text

CHART = {"title": "Zürich\u2028→", "data": {"values": [{}]}, "mark": "point"}


def test_a_chart_that_cannot_be_drawn_does_not_stop_the_next():
    with closing(Renderer()) as renderer:
        with pytest.raises(RuntimeError, match="stopped"):
            renderer.render({"mark": "none"}, "svg")
        assert drawn_text(renderer.render(CHART, "svg")) == [CHART["title"]]

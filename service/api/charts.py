"""A chart as an answer, in the format that was asked for."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import ConfigDict, Field
from pydantic_core import to_json

from riskfit.charts.chart import SCHEMA, Chart
from riskfit.charts.narrow import narrowed
from riskfit.records import Record
from service.api.backend import Backend
from service.api.openapi import example

Format = Literal["vega-lite", "svg", "narrow-svg", "png"]
ABOUT_FORMATS = "`narrow-svg` is laid out for a phone. A PNG has two pixels for each point."
ChartFormat = Annotated[Format, Query(description=ABOUT_FORMATS)]

_MEDIA_TYPES = {"vega-lite": "application/json", "svg": "image/svg+xml", "png": "image/png"}
# An SVG that is opened by itself is a page, which could otherwise run scripts.
_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}

_SAMPLE: dict[str, Any] = {
    "$schema": SCHEMA,
    "description": "Effects.",
    "data": {"values": []},
    "mark": "point",
}
# For the `responses=` of a route whose `response_model` is `VegaLite`.
CHART = example(_SAMPLE)
CHART[200]["content"] |= {
    _MEDIA_TYPES[format]: {"schema": {"type": "string", "format": "binary"}} for format in ("svg", "png")
}


class VegaLite(Record):
    """A Vega-Lite specification that holds its own data."""

    model_config = ConfigDict(extra="allow")

    schema_: str = Field(alias="$schema", description="The version of Vega-Lite that it is written for.")
    description: str = Field(
        description="Its title and how to read it: the text to give in place of the image."
    )


def chart_bytes(backend: Backend, chart: Chart, format: Format) -> bytes:
    if format == "narrow-svg":
        return backend.renderer.render(narrowed(chart), "svg")
    return to_json(chart) if format == "vega-lite" else backend.renderer.render(chart, format)


def chart_response(body: bytes, format: Format) -> Response:
    return Response(body, headers=_POLICY, media_type=_MEDIA_TYPES[format.removeprefix("narrow-")])


def drawn(backend: Backend, chart: Chart, format: Format) -> Response:
    return chart_response(chart_bytes(backend, chart, format), format)

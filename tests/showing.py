"""What the tests of plots, reports and the console share: hostile names, and reading what was drawn."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl

from riskfit.expressions.tree import quoted_name

OUTCOME, SLOPE, GROUP = '<img src=x onerror="alert(1)">', "a.b[0] '+alert(2)+' `\\", "</script>{{7*7}}&amp;"
LEVELS = [
    "__proto__",
    "constructor",
    "toString",
    "<b>é</b>",
    '"',
    "x" * 300 + "1" + "x" * 300,
    "x" * 300 + "2" + "x" * 300,
]
FORMULA = f"{quoted_name(OUTCOME)} ~ {quoted_name(SLOPE)} + (1 | {quoted_name(GROUP)})"


def hostile_table():
    random, level = np.random.default_rng(1), np.arange(140) % len(LEVELS)
    x = random.normal(size=len(level)).round(2)
    counts = random.poisson(np.exp(1 + x / 2 + level / 4))
    return pl.DataFrame({OUTCOME: counts, SLOPE: x, GROUP: [LEVELS[at] for at in level]})


def drawn_text(svg):
    """Every label of an SVG. It must parse, and hold nothing but drawing."""
    root = ElementTree.fromstring(svg)
    tags = {element.tag.rpartition("}")[2] for element in root.iter()}
    assert not tags & {"script", "image", "foreignObject", "a"}
    texts = root.iter("{http://www.w3.org/2000/svg}text")
    return [" ".join(text.itertext()).strip("\u200a ") for text in texts]


def records(part):
    """The rows of a chart's or layer's own data, however they are packed."""
    values = part["data"]["values"]
    if "transform" not in part:
        return values
    names = part["transform"][0]["flatten"]
    return [
        row | dict(zip(names, cells, strict=True))
        for row in values
        for cells in zip(*(row[name] for name in names), strict=True)
    ]


def before_the_methods(page):
    """The text of a report and of its plots."""
    parts = page.select("header, #answer, #evidence, #caveats")
    images = (base64.b64decode(each["src"].partition(",")[2]) for part in parts for each in part("img"))
    return " ".join(
        [*(part.get_text(" ") for part in parts), *(" ".join(drawn_text(each)) for each in images)]
    )


def assert_plain(text):
    families = "poisson|binomial|bernoulli|gaussian|lognormal|weibull"
    assert not re.findall(rf"(?i)`|job_|ds_|prog_|next_model|elpd|pooling|R-hat|\bb_|\bsd_|{families}", text)
    jargon = r"hazard ratio|\bSD\b|I²|of the [\d,]+ draws|score on unseen|log loss|macro F1"
    assert not re.findall(jargon, text)
    assert not re.findall(
        r"\de[-+−]\d|\b0\.0000|\b(?:in|by|from|to|after) (?:1,9|2,0)\d\d[.,:]? |\d{4}-\d\d-01", text
    )

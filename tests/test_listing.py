import json
from datetime import date

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.predictions import PredictionOptions, Predictions, described
from riskfit.listing import Listing, as_content
from riskfit.records import json_parts

OPTIONS = PredictionOptions(quantiles=[0.1], threshold={"direction": "above", "value": 0})
FIGURES = np.array([[0.1 + 0.2, 1e-300, 3, -1e300, 5] + [0.5] * 12, [np.inf, *[np.nan] * 16]])
KEPT = {"*": ['"é\n', None], "^a$": [date(2020, 2, 29), None], "": [2**60, 1], "flag": [True, False]}


def written(times):
    labels = {"keep": {name: pl.Series(values * times) for name, values in KEPT.items()}}
    data = described(np.tile(FIGURES, (times, 1)), OPTIONS, labels, ["low", "^.*$"])
    answer = Predictions(type="mean", data=data, findings=[])
    return answer, json.loads(b"".join(json_parts(as_content(answer))))


def test_a_long_answer_is_written_as_a_short_one_is():
    (few, short), (many, long) = written(1), written(6000)
    assert isinstance(many.data, Listing)
    assert not isinstance(few.data, Listing)
    assert long == short | {"data": short["data"] * 6000}
    assert many.data[-2] == few.data[0]
    with pytest.raises(IndexError):
        many.data[12_000]

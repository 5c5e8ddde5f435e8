"""Forecasts series with AutoETS and AutoARIMA. `time_series.py` runs it with a Python that has statsforecast.

It reads a JSON list of `{counts, season, horizon}`, and prints each model's means and SDs.
"""

import json
import sys

import numpy as np
from statsforecast.models import AutoARIMA, AutoETS


def forecast(model, series):
    try:
        found = model(season_length=series["season"]).forecast(
            np.array(series["counts"], float), series["horizon"], level=[95]
        )
    except NotImplementedError:  # AutoETS refuses a very short series.
        return None
    return [found["mean"].tolist(), ((found["hi-95"] - found["lo-95"]) / 3.92).tolist()]


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    print(
        json.dumps({each.__name__: [forecast(each, one) for one in asked] for each in (AutoETS, AutoARIMA)})
    )

"""The example Stan programs, with the data that each takes from one of the generated examples."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "stan" / "examples"
# For each program: the generated example that it suits, and its `data`.
DATA = {
    "air_crashes": ("air", {"maker": "maker", "year": "scale(year)", "aboard": "aboard", "deaths": "deaths"}),
    "change_point": ("yearly", {"year": "year", "crashes": "accidents"}),
    "sea_grid": (
        "sea",
        {
            "x": ["scale(year)", "scale(temperature)"],
            "traffic": "traffic",
            "cell": "factor(band, cell)",
            "band": "factor(band)",
            "accidents": "accidents",
        },
    ),
}


def example_code(name):
    return (FOLDER / f"{name}.stan").read_text()

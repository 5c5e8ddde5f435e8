"""What `bym2()` costs as the areas multiply, and how often it is right where it is not the true model.

python -m benchmarks.area_terms growth
python -m benchmarks.area_terms truth [--repeats 100]
python -m benchmarks.area_terms stan --prefix CONDA_PREFIX    (with cmdstanr: a real case beside plain Stan)
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial import Delaunay
from shapely.geometry import shape

from benchmarks.time_terms import against_stan
from harness.real_data import SHARED
from harness.serving import serving
from harness.space import area_counts, smooth_field
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec

FORMULA = "y ~ x + offset(log(people))"


def invented_map(seed, count, **options):
    """Areas round random centres, whose risks follow random waves. The second table pairs the neighbours."""
    rng = np.random.default_rng([seed, count])
    centres = rng.random((count, 2))
    corners = np.char.add("A", Delaunay(centres).simplices.astype(str))
    pairs = pl.DataFrame({"area": corners.ravel(), "neighbour": np.roll(corners, 1, axis=1).ravel()})
    return area_counts(rng, centres, **options), pairs


def growth():
    print("| Areas | Seconds | Sampling CPU s | Least bulk ESS | Retries |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "data")) as service:
        for count in (50, 200, 2000, 20_000):
            for name, table in zip(("rows", "pairs"), invented_map(0, count), strict=True):
                table.write_csv(Path(folder, f"{name}.csv"))
            with service.client() as api:
                rows, pairs = (api.upload(Path(folder, f"{name}.csv"))["id"] for name in ("rows", "pairs"))
                model = {"formula": f"{FORMULA} + bym2(area)", "family": "poisson", "neighbours": pairs}
                started = time.perf_counter()
                job = api.fit(rows, model, sampler={"seed": 1})
                seconds = time.perf_counter() - started
                found = api.get(f"/v1/jobs/{job['id']}/diagnostics").json()
            figures = f"{job['timings']['sampling_cpu_s']:.2f} | {found['min_ess_bulk']:,.0f}"
            print(f"| {count:,} | {seconds:.2f} | {figures} | {len(found['retries'])} |", flush=True)


def slope_limits(table, formula, pairs, seed):
    built = build_design(table, RegressionSpec(formula=formula, family="poisson"), neighbours=pairs)
    draws = fit(built.design.layout, built.observations, Sampler(seed=seed, chains=2, draws=500))[0].draws
    return np.quantile(draws.of(["b_x"]), [0.025, 0.975])


def placebos(repeats):
    """The Bronx's real injuries, against a predictor that varies smoothly over it and does nothing."""
    table = pl.read_csv(SHARED / "data/nyc_child_pedestrians.csv").filter(borough="Bronx")
    table = table.rename({"tract": "area", "injuries": "y", "children": "people"})
    pairs = pl.read_csv(SHARED / "data/nyc_neighbours.csv").filter(
        pl.all_horizontal(pl.all().is_in(table["area"].implode()))
    )
    corners = {}
    for feature in json.loads((SHARED / "data/nyc_tracts.geojson").read_text())["features"]:
        corners[int(feature["properties"]["tract"])] = shape(feature["geometry"]).centroid.coords[0]
    centres = np.array([corners[area] for area in table["area"]])
    for seed in range(repeats):
        x = smooth_field(np.random.default_rng(seed), centres / np.ptp(centres, axis=0))
        yield table.with_columns(x=x), pairs


def truth(repeats):
    worlds = {
        "Smooth risks": (0.3, (invented_map(seed, 200) for seed in range(repeats))),
        "No pattern": (0.3, (invented_map(seed, 200, smooth=0, rough=0.5) for seed in range(repeats))),
        "Sparse": (0.3, (invented_map(seed, 200, events=1) for seed in range(repeats))),
        "A placebo on real data": (0, placebos(repeats)),
    }
    print("| World | Term | Interval holds the slope | Interval leaves out zero |\n" + "|---" * 4 + "|")
    for name, (slope, maps) in worlds.items():
        cases = list(maps)
        for kind, term in (("Independent areas", "(1 | area)"), ("`bym2()`", "bym2(area)")):
            lower, upper = np.transpose(
                [
                    slope_limits(rows, f"{FORMULA} + {term}", pairs, at)
                    for at, (rows, pairs) in enumerate(cases)
                ]
            )
            holds, is_clear = (lower < slope) & (slope < upper), (lower > 0) | (upper < 0)
            print(f"| {name} | {kind} | {holds.mean():.0%} | {is_clear.mean():.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["growth", "truth", "stan"])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--prefix")
    options = parser.parse_args()
    if options.part == "stan":
        against_stan(options.prefix, ["nyc_bym2"])
    else:
        growth() if options.part == "growth" else truth(options.repeats)

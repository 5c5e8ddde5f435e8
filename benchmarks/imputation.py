"""Counts how often intervals hold the truth when predictors have gaps, and times imputing against one fit.

python -m benchmarks.imputation [--runs 100] [--seed 10000] [WORLD ...]
python -m benchmarks.imputation --cost

Which rows have gaps depends on the outcome, so dropping them biases the estimates. Only the first and last
worlds' predictors come from a model like the one that imputes them.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from harness.registries import by_outcome, with_gaps
from harness.running import fitted, parameters
from harness.serving import serving

ROWS = 500
# The method was adjusted on lower seeds.
FIRST_SEED = 10_000


def linear(rng, rows=ROWS):
    z = rng.normal(size=rows)
    x = 0.5 * z + rng.normal(size=rows)
    y = 0.5 * x + 0.3 * z + rng.normal(size=rows)
    table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), x=by_outcome(rng, y))
    return table, {"formula": "y ~ x + z", "family": "gaussian"}, {"b_x": 0.5, "b_z": 0.3}


def groups(rng):
    """The outcome and the predictor both differ by group, and the predictor is skewed."""
    g = np.arange(ROWS) % 50
    x = rng.normal(0, 0.6, 50)[g] + rng.gamma(2, 0.7, ROWS)
    y = 0.5 * x + rng.normal(0, 0.7, 50)[g] + rng.normal(size=ROWS)
    table = with_gaps(pl.DataFrame({"x": x, "g": g, "y": y}), x=by_outcome(rng, y))
    return table, {"formula": "y ~ x + (1 | g)", "family": "gaussian"}, {"b_x": 0.5, "sd_g__Intercept": 0.7}


def one_sided(rng):
    """A small table with groups, in which hardly any row with a high outcome has the predictor."""
    g = np.arange(300) % 30
    x = rng.normal(0, 0.5, 30)[g] + rng.uniform(-1.5, 1.5, len(g))
    y = 0.5 * x + rng.normal(0, 0.5, 30)[g] + rng.normal(size=len(g))
    table = with_gaps(pl.DataFrame({"x": x, "g": g, "y": y}), x=rng.random(len(g)) < expit(5 * (y - 0.1)))
    return table, {"formula": "y ~ x + (1 | g)", "family": "gaussian"}, {"b_x": 0.5, "sd_g__Intercept": 0.5}


def interaction(rng):
    """A predictor with two humps, whose spread differs with the one that it interacts with."""
    z = rng.integers(2, size=ROWS)
    x = rng.choice([-0.8, 0.8], ROWS) + rng.normal(0, 0.4 + 0.3 * z)
    y = 0.3 * x + 0.3 * z + 0.6 * x * z + rng.normal(size=ROWS)
    table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), x=by_outcome(rng, y))
    return table, {"formula": "y ~ x * z", "family": "gaussian"}, {"b_x": 0.3, "b_x:z": 0.6}


def categories(rng):
    """A yes or no, against a grade and the logarithm of a measurement that bends with age."""
    age = rng.uniform(-2, 2, 2 * ROWS)
    level = np.exp(0.5 * np.abs(age) + 0.4 * rng.standard_t(5, len(age)))
    grade = np.digitize(0.6 * age + np.log(level) + rng.normal(size=len(age)), [0, 1.2])
    y = rng.random(len(age)) < expit(-1.5 + 0.3 * age + np.log(level) + np.array([0, 0.5, 1])[grade])
    table = pl.DataFrame({"age": age, "level": level, "grade": np.array(["a", "b", "c"])[grade], "y": y})
    gaps = {
        name: rng.random(len(y)) < expit(-1.2 + 1.2 * age * np.where(y, 1, -1)) for name in ("level", "grade")
    }
    model = {"formula": "y ~ age + log(level) + grade", "family": "bernoulli"}
    return with_gaps(table, **gaps), model, {"b_age": 0.3, "b_log(level)": 1, "b_grade[c]": 1}


def exposure(rng):
    """Counts whose exposure has gaps, above all where there were many."""
    x = rng.normal(size=ROWS)
    km = rng.gamma(3, np.exp(0.3 * x) / 3)
    y = rng.poisson(km * np.exp(0.8 + 0.3 * x))
    table = with_gaps(pl.DataFrame({"x": x, "km": km, "y": y}), km=rng.random(ROWS) < expit(0.7 * (y - 3.5)))
    return (
        table,
        {"formula": "y ~ x + offset(log(km))", "family": "poisson"},
        {"b_Intercept": 0.8, "b_x": 0.3},
    )


def hospitals(rng):
    """A predictor that describes the groups, and is missing for whole groups."""
    g, size = np.arange(ROWS * 2) % 100, rng.uniform(-1.7, 1.7, 100)
    y = (0.6 * size + rng.normal(0, 0.6, 100))[g] + rng.normal(size=len(g))
    gaps = by_outcome(rng, np.bincount(g, y))[g]
    table = with_gaps(pl.DataFrame({"size": size[g], "g": g, "y": y}), size=gaps)
    return (
        table,
        {"formula": "y ~ size + (1 | g)", "family": "gaussian"},
        {"b_size": 0.6, "sd_g__Intercept": 0.6},
    )


def placebo(rng):
    """A predictor that does nothing, and is missing in half the rows."""
    x, z = rng.exponential(size=ROWS), rng.normal(size=ROWS)
    y = rng.poisson(np.exp(0.3 * z))
    table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), x=rng.random(ROWS) < expit(y - 1 + z))
    return table, {"formula": "y ~ x + z", "family": "poisson"}, {"b_x": 0}


def sparse(rng):
    """A yes or no, against a predictor that five rows in six lack."""
    z = rng.normal(size=600)
    x = 0.5 * z + rng.normal(size=len(z))
    y = rng.random(len(z)) < expit(0.8 * x + 0.3 * z)
    table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), x=rng.random(len(z)) < expit(1.2 + 1.2 * y))
    return table, {"formula": "y ~ x + z", "family": "bernoulli"}, {"b_x": 0.8}


def narrow(rng):
    """Two predictors with gaps, which all but fix the outcome, so that it allows few of their values."""
    x, z = rng.normal(size=(2, ROWS))
    y = 0.6 * x + 0.3 * z + rng.normal(0, 0.15, ROWS)
    gaps = {"x": rng.random(ROWS) < expit(0.4 + y), "z": rng.random(ROWS) < 0.3}
    table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), **gaps)
    return table, {"formula": "y ~ x + z", "family": "gaussian"}, {"b_x": 0.6, "sigma": 0.15}


_EACH = linear, groups, one_sided, interaction, categories, exposure, hospitals, placebo, sparse, narrow
WORLDS = {each.__name__: each for each in _EACH}


def coverage(name, seeds):
    found, again = {}, 0
    for seed in seeds:
        table, model, truths = WORLDS[name](np.random.default_rng(seed))
        for missing in ("drop", "impute"):
            summary = parameters(job := fitted(table, seed, **model, missing=missing))
            again += any("Kept one round" in each for each in job.results.document("diagnostics")["retries"])
            for key, truth in truths.items():
                lower, median, upper = (summary[key][each] for each in ("lower", "median", "upper"))
                figures = median, upper - lower, lower <= truth <= upper
                found.setdefault((key, truth, missing), []).append(figures)
    for (key, truth, missing), figures in sorted(found.items()):
        medians, widths, held = np.array(figures).T
        print(
            f"{name:12} {key:16} {missing:7} truth {truth:5.2f}  mean {medians.mean():5.2f}  "
            f"sd {medians.std():.3f}  width {widths.mean():.3f}  held {held.sum():.0f}/{len(seeds)}"
        )
    print(f"{name:12} rounds were skipped in {again}", flush=True)


def cost_cases():
    """Yields a name, the repeats, a model, and a table for one fit beside the same with gaps."""
    for rows, family, repeats in (
        (400, "gaussian", 7),
        (400, "bernoulli", 7),
        (5000, "bernoulli", 3),
        (100_000, "bernoulli", 1),
    ):
        rng = np.random.default_rng(0)
        x, z, g = rng.normal(size=rows), rng.normal(size=rows), rng.integers(rows // 20 + 1, size=rows) % 200
        y = rng.random(rows) < expit(0.5 * x + 0.3 * z + rng.normal(0, 0.5, 200)[g])
        whole = pl.DataFrame({"x": x, "z": z, "f": rng.choice(["a", "b", "c"], rows), "g": g, "y": y * 1})
        gappy = with_gaps(whole, x=rng.random(rows) < 0.25, f=rng.random(rows) < 0.1)
        for formula in ("y ~ x + z + f", "y ~ x + z + f + (1 | g)"):
            yield f"{family} {formula}", repeats, {"formula": formula, "family": family}, whole, gappy
    for world in (groups, one_sided, hospitals, placebo, sparse):
        table, model, _ = world(np.random.default_rng(FIRST_SEED))
        yield f"{world.__name__}, against dropping", 7, model, table.drop_nulls(), table


def cost():
    """Times each job from its POST to `succeeded`, and takes the median."""
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder) / "data") as service:
        api = service.client()
        for name, repeats, model, *tables in cost_cases():
            seconds = np.empty((repeats, 2))
            datasets = [api.upload(table.write_csv().encode()) for table in tables]
            for seed, at in np.ndindex(seconds.shape):
                start = time.perf_counter()
                api.fit(datasets[at], model | {"missing": "impute"}, sampler={"seed": seed})
                seconds[seed, at] = time.perf_counter() - start
            one, imputed = np.median(seconds, axis=0)
            print(
                f"{tables[1].height:7,} rows  {name:36} {one:6.3f} s  {imputed:6.3f} s  "
                f"{imputed / one:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cost", action="store_true")
    arguments = parser.parse_args()
    if arguments.cost:
        cost()
    for world in () if arguments.cost else arguments.worlds:
        coverage(world, range(arguments.seed, arguments.seed + arguments.runs))

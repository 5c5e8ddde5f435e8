"""Generated tables whose true probabilities are known, and a way to run a job kind on them."""

import numpy as np
import polars as pl
from scipy.special import expit

from riskfit.analyses import all_kinds
from riskfit.jobs import Sampler, Task

FEATURES = ["speed", "night", "road", "noise"]
QUICK = {"n_estimators": 20, "max_iter": 15, "C": 1}


def crashes(rows=600, seed=0):
    """`risk` is the true probability of `fatal`, about one in five. `noise` has no effect."""
    rng = np.random.default_rng(seed)
    speed, night = rng.normal(size=rows), rng.random(rows) < 0.3
    road = rng.choice(["urban", "rural", "NA"], rows)
    risk = expit(-2.9 + 1.5 * speed + 1.5 * night + 1.2 * (road == "rural"))
    fatal = rng.random(rows) < risk
    return pl.DataFrame(
        {
            "speed": np.where(rng.random(rows) < 0.05, np.nan, 60 + 15 * speed),
            "night": night,
            "road": road,
            "noise": rng.normal(size=rows),
            "site": rng.integers(0, 60, rows),
            "year": rng.integers(2005, 2025, rows),
            "risk": risk,
            "fatal": fatal.astype(int),
            "severity": np.where(fatal, "fatal", np.where(speed + rng.normal(size=rows) > 0, "hurt", "none")),
        },
        nan_to_null=True,
    )


def occupants(accidents=250, seed=0, sizes=(2, 7), wind_matters=False):
    """The people in some accidents, in random order. Those in one accident tend to share a fate."""
    rng = np.random.default_rng(seed)
    number, wind = np.arange(accidents), rng.integers(0, 40, accidents)
    levels = {"light": 3, "road": 4, "surface": 5, "limit": 6, "region": 7, "altitude": 3000}
    shared = pl.DataFrame(
        {
            "accident": [f"A{each}" for each in number],
            "year": 2000 + number % 5,
            "number_in_year": number // 5,
            "temperature": rng.normal(15, 8, accidents).round(1),
            "wind": wind,
            **{name: rng.integers(0, count, accidents) for name, count in levels.items()},
            **{f"flag_{flag}": rng.random(accidents) < 0.2 for flag in range(20)},
        }
    )
    is_grave = rng.random(accidents) < (expit((wind - 27) / 3) if wind_matters else 0.3)
    rows = rng.permutation(np.repeat(number, rng.integers(*sizes, accidents)))
    return shared[rows].with_columns(
        person=pl.format("{}-{}", "accident", pl.int_range(len(rows))),
        age=rng.integers(18, 80, len(rows)),
        sex=rng.integers(0, 2, len(rows)),
        fatal=(rng.random(len(rows)) < np.where(is_grave[rows], 0.9, 0.05)).astype(int),
    )


def resolve(table, seed=1, kind="classifier", **model):
    spec = all_kinds()[kind].spec(**{"target": "fatal", "features": FEATURES, **model})
    return all_kinds()[kind].resolve(Task(table, spec, Sampler(seed=seed)))


def run(table, seed=1, kind="classifier", progress=lambda stage, fraction: None, **model):
    spec = resolve(table, seed, kind, **model).spec
    return all_kinds()[kind].run(Task(table, spec, Sampler(seed=seed), progress=progress))


def codes(findings):
    return [finding["code"] if isinstance(finding, dict) else finding.code for finding in findings]

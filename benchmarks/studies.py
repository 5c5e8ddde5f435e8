"""How often a study is right, on simulated data.

python -m benchmarks.studies models [RUNS]  whether it recommends the true model, and warns, over HTTP
python -m benchmarks.studies slopes [RUNS]  whether its intervals hold an effect that may differ by group
"""

import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from harness.running import parameters, studied
from harness.serving import serving

GROUPS, ROWS_EACH = 20, 20
# Each takes the generator, a predictor, and a standard normal effect for each row's group.
TRUTHS = {
    "poisson with partial pooling": lambda r, x, a: r.poisson(np.exp(1 + x / 3)),
    "bernoulli with partial pooling": lambda r, x, a: (r.logistic(size=len(x)) < x).astype(int),
    "gaussian with partial pooling": lambda r, x, a: r.normal(x + a),
    "negbinomial with partial pooling": lambda r, x, a: r.poisson(r.gamma(3, np.exp(x / 3 + a / 2))),
}


def recommendation(api, outcome, seed):
    random, group = np.random.default_rng(seed), np.repeat(np.arange(GROUPS), ROWS_EACH)
    x = random.normal(size=len(group))
    table = pl.DataFrame({"y": outcome(random, x, random.normal(size=GROUPS)[group]), "x": x, "g": group})
    model = {"kind": "study", "outcome": "y", "group": "g", "predictors": ["x"]}
    found = api.get(api.fit(api.upload(table), model, sampler={"seed": seed})["links"]["study"]).json()
    label = next(each["label"] for each in found["models"] if each["job"] == found["recommended"])
    return label, tuple(each["code"] for each in found["findings"] if each["severity"] != "info")


def models(runs=20):
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "data")) as service,
        service.client() as api,
    ):
        for truth, outcome in TRUTHS.items():
            labels, warnings = zip(
                *(recommendation(api, outcome, seed) for seed in range(int(runs))), strict=True
            )
            counts, warned = Counter(labels), [each for each in warnings if each]
            print(f"{truth}: {counts.pop(truth, 0)} of {runs}", dict(counts) or "")
            print(f"  warnings in {len(warned)}", warned or "", flush=True)


# Each has its mean for a linear predictor, its draws for a mean, and about the information in one row.
OUTCOMES = {
    "gaussian": (lambda eta: eta, lambda r, mean: r.normal(mean), 1),
    "count": (lambda eta: 2 * np.exp(eta), lambda r, mean: r.poisson(mean), 2.2),
    "yes or no": (expit, lambda r, mean: r.binomial(1, mean), 0.22),
}
# Groups, their mean size, and the slopes' modest SD in standard errors of one group's slope. It is about the
# SD at which leaving the slopes out does most harm unseen.
LAYOUTS = {"few large": (8, 150, 1), "middling": (20, 20, 0.8), "many small": (120, 6, 0.5)}
SPREADS = {"no": 0, "modest": 1, "strong": 2.5}


def slope_trial(outcome, layout, spread, seed):
    """Half the predictors are yes or no, and half the mean slopes are zero."""
    (mean, draw, information), (groups, size, modest) = OUTCOMES[outcome], LAYOUTS[layout]
    random = np.random.default_rng([seed, *f"{outcome} {layout} {spread}".encode()])
    group = np.repeat(np.arange(groups), 2 + random.poisson(random.gamma(4, (size - 2) / 4, groups)))
    x = random.normal(random.normal(0, 0.4, groups)[group])
    x = (x > 0).astype(int) if seed % 2 else x
    error, is_real = 1 / np.sqrt(information * size * x.var()), seed % 4 < 2
    slope = 3.5 * error / np.sqrt(groups) * is_real
    level, own = random.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], groups)[group].T
    slopes = slope + SPREADS[spread] * modest * error * own

    def expected(at):
        return mean(level / 2 + slopes * (at - x.mean()))

    table = pl.DataFrame({"y": draw(random, expected(x)), "x": x, "g": group})
    found, fit = studied(table, seed, outcome="y", group="g", predictors=["x"])
    effect = found["effects"][0]

    def holds(estimate, truth):
        # A model with a curve has no one slope, which counts as a miss.
        return bool(estimate and estimate["lower"] <= truth <= estimate["upper"])

    is_claimed = not holds(effect["difference"], 0)
    return {
        "holds the effect": holds(
            effect["difference"], np.mean(expected(effect["to"]) - expected(effect["from"]))
        ),
        "holds the mean slope": holds(parameters(fit).get("b_x"), slope),
        "has slopes": effect["across_levels"] is not None,
        "warns": any(each["severity"] != "info" for each in found["findings"]),
        "finds a real effect": is_claimed if is_real else None,
        "claims a placebo": None if is_real or SPREADS[spread] else is_claimed,
    }


def slopes(runs=40):
    names = "outcome", "layout", "spread"
    trials = pl.DataFrame(
        dict(zip(names, world, strict=True)) | slope_trial(*world, seed)
        for world in product(OUTCOMES, LAYOUTS, SPREADS)
        for seed in range(int(runs))
    )
    counts = pl.exclude(names).sum().cast(pl.String) + " of " + pl.exclude(names).count().cast(pl.String)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160):
        for by in (["spread"], ["spread", "layout"], ["spread", "outcome"]):
            print(trials.group_by(by, maintain_order=True).agg(counts))


if __name__ == "__main__":
    {"models": models, "slopes": slopes}[sys.argv[1]](*sys.argv[2:])

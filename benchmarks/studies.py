"""How often a study recommends the model that made the data, and how often it warns, over HTTP.

python -m benchmarks.studies [RUNS]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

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


def main(runs=20):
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


if __name__ == "__main__":
    main(*sys.argv[1:])

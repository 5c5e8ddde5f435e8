"""CPU seconds for effects, a league table and curves, on a registry of 20,000 patients at 450 hospitals.

python -m benchmarks.answers
"""

import time

import numpy as np
import polars as pl

from riskfit.analyses.questions import MOST_CELLS_AT_ONCE
from riskfit.analyses.regression.effects.question import CURVES, EFFECTS
from riskfit.analyses.regression.groups.question import GROUPS
from riskfit.draws import Draws
from riskfit.jobs import Parent, Result, Sampler
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec

PATIENTS, HOSPITALS = 20_000, 450
FORMULA = "died ~ age + sex + state + treated + (1 | hospital)"
QUESTIONS = [
    (EFFECTS, {"variable": "treated", "from": 0, "to": 1}),
    (GROUPS, {"group": "hospital"}),
    (CURVES, {"variable": "age", "by": ["state"]}),
]


def registry() -> Parent:
    """The time does not depend on the draws' values, so they are made up and not fitted."""
    random = np.random.default_rng(1)
    table = pl.DataFrame(
        {
            "hospital": random.choice(HOSPITALS, PATIENTS, p=random.dirichlet(np.ones(HOSPITALS))),
            "age": random.normal(72, 11, PATIENTS).astype(int),
            "sex": random.choice(["F", "M"], PATIENTS),
            "state": random.choice(["alert", "drowsy", "unconscious"], PATIENTS, p=[0.77, 0.22, 0.01]),
            "treated": random.integers(0, 2, PATIENTS),
            "died": random.binomial(1, 0.1, PATIENTS),
        }
    )
    design = build_design(table, RegressionSpec(formula=FORMULA, family="bernoulli")).design
    names = tuple(design.layout.classes())
    draws = Draws(names, random.normal(0, 0.03, (len(names), 4, 1000)))
    documents = {"design": design.model_dump(mode="json"), "diagnostics": {"draws": 4000, "findings": []}}
    stored = Result(documents, {"draws": draws.to_frame()})
    return Parent("registry", {"kind": "regression"}, Sampler(), lambda: table, stored)


if __name__ == "__main__":
    parent = registry()
    for kind, options in QUESTIONS:
        spec, start = kind.spec.model_validate({"parent": parent.id, **options}), time.process_time()
        share = kind.cells(parent, parent.table(), spec) / MOST_CELLS_AT_ONCE
        kind.answer(parent, parent.table(), spec)
        print(f"{kind.name:8} {time.process_time() - start:5.2f} s  {share:4.0%} of the limit")

"""How often /sensitivity has a concern about the default priors, where the model is the true one.

python -m benchmarks.sensitivity [--repeats N]
"""

import argparse
from collections import Counter

import numpy as np

from harness.simulation import predictors, spec_for, with_response
from riskfit.analyses.regression.result import Fit, regression_result
from riskfit.analyses.regression.sensitivity.assessment import sensitivity
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler, ignore_progress
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.posterior.stored import fit_findings

# Rows, groups, terms, and the true linear predictor from the table and standard normal group effects.
STRUCTURES = {
    "small table": (25, 3, "x", lambda t, u: 0.5 + 0.4 * t["x"]),
    "factor": (200, 3, "x + f", lambda t, u: 1 + 0.4 * t["x"]),
    "SD of zero": (120, 12, "x + (1 | g)", lambda t, u: 0.8 + 0.3 * t["x"]),
    "three groups": (60, 3, "x + (1 | g)", lambda t, u: 0.8 + 0.3 * t["x"] + 0.5 * u[t["g"]]),
    "smooth": (120, 3, "s(x)", lambda t, u: 0.8 + 0.5 * np.sin(2 * t["x"])),
}
# Each fit takes one value of each, from strong to all but absent.
EXTRAS = {
    "shape": (0.3, 1, 5, 50, 1000),
    "phi": (1, 6, 100, 10_000),
    "nu": (2, 5, 100),
    "zi": (0.001, 0.1, 0.4),
}


def concerns(rng, family, rows, groups, terms, truth):
    """Returns the findings about the priors, and whether any figure passes the threshold."""
    table = predictors(rng, rows, groups)
    eta = np.asarray(truth(table, rng.normal(size=groups)))
    extras = {name: float(rng.choice(values)) for name, values in EXTRAS.items()}
    if family == "com_poisson":
        extras["shape"] = float(rng.choice([0.5, 1, 3]))
    table = with_response(rng, table, family, eta, **extras)
    built = build_design(table, spec_for(family, terms))
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=1, chains=2))
    result = regression_result(Fit(built, sampled, convergence), table, 1, ignore_progress)
    found = sensitivity(result, table)
    return found.findings[len(fit_findings(result)) :], any(
        (each.prior or 0) >= found.threshold for each in found.parameters
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=2)
    rng, counts = np.random.default_rng(1), Counter()
    for _ in range(parser.parse_args().repeats):
        for name, structure in STRUCTURES.items():
            for family in FAMILIES:
                found, is_past = concerns(rng, family, *structure)
                counts.update(["fits", *{each.severity for each in found}], past_the_threshold=is_past)
                for each in found:
                    print(f"{family}, {name}: {each.severity}, {each.detail}")
            print(dict(counts), flush=True)

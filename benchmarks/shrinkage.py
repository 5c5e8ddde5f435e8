"""The horseshoe against the default prior, on many flags: convergence, cost and the score on held-out rows.

python -m benchmarks.shrinkage [--repeats N]
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit, logsumexp

from harness.real_data import SHARED
from riskfit.analyses.regression.distributions import likelihood
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.encoding import observe
from riskfit.model.spec import RegressionSpec

FOLDS = 5


def held_out(training, testing, priors, seed):
    """Each held-out row's log score, whether the fit met its targets, and its sampling's CPU seconds."""
    formula = "fatal ~ " + " + ".join(name for name in training.columns if name.startswith("f_"))
    built = build_design(training, RegressionSpec(formula=formula, family="bernoulli", priors=priors))
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=seed))
    draws, rows = sampled.draws, np.arange(len(testing))
    pointwise = likelihood(built.design.layout, observe(built.design, testing), rows, draws.of, draws.count)
    scores = logsumexp(pointwise.at(slice(None)), axis=1) - np.log(draws.count)
    is_met = convergence.meets_targets(sampled.sample_stats["diverging"].sum())
    return scores, is_met, sampled.timings["sampling_cpu_s"]


def sparse_flags(seed, rows=600, flags=60):
    """Five of the flags matter. Gives rows to fit, and as many to score."""
    rng = np.random.default_rng(seed)
    values = (rng.random((2 * rows, flags)) < rng.uniform(0.02, 0.2, flags)).astype(int)
    fatal = rng.binomial(1, expit(-1.5 + values[:, :5] @ [2, 1.5, -1.5, 1, 1]))
    table = pl.DataFrame(values, [f"f_{k}" for k in range(flags)], orient="row").with_columns(fatal=fatal)
    return table[:rows], table[rows:]


def compare(name, splits):
    plain, shrunk = (
        [*zip(*(held_out(*split, priors, seed) for seed, split in enumerate(splits)), strict=True)]
        for priors in ({}, {"b": "horseshoe()"})
    )
    gains = np.concatenate(shrunk[0]) - np.concatenate(plain[0])
    gain = f"{gains.sum():+.1f} ± {gains.std() * np.sqrt(len(gains)):.1f} over {len(gains):,} rows"
    fits = (f"{sum(met)} of {len(met)}, {np.mean(seconds):.1f} s" for _, met, seconds in (plain, shrunk))
    print("|", " | ".join([name, gain, *fits]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print("| Data | Gain in log score | Default: targets met, CPU | Horseshoe |\n|---|---|---|---|")
    compare("60 simulated flags", [sparse_flags(seed) for seed in range(repeats)])
    if (path := SHARED / "data/cenipa_factors.csv").exists():
        table = pl.read_csv(path)
        fold = np.random.default_rng(0).permutation(len(table)) % FOLDS
        compare("CENIPA", [(table.filter(fold != k), table.filter(fold == k)) for k in range(FOLDS)])


if __name__ == "__main__":
    main()

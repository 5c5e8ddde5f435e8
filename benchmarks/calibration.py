"""Simulation-based calibration of the engine (Talts et al. 2018; Modrák et al. 2023).

    python -m benchmarks.calibration [--simulations 200] [--processes 2] [--without-jacobian] [CASE ...]

Each simulation draws parameters from fixed priors, simulates a response, fits it, and ranks each true value
among thinned draws. The ranks are uniform if the engine is right. The exit status is 1 if they are not.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import stats

from harness.simulation import (
    bym2_covariance,
    inspections,
    island_graph,
    predictors,
    recorded,
    spec_for,
    with_response,
)
from riskfit.analyses.regression.distributions import distributions, likelihood
from riskfit.compiled import SOURCE, sampler_program
from riskfit.draws import Draws
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import specific_name
from riskfit.model.families.links import LINKS

LEVEL = 0.01
THIN = 20
JACOBIAN_TERM = "double result = -log_determinant;"
EXTRA_PRIORS = {
    "shape": "gamma(4, 1)",
    "phi": "lognormal(2, 0.5)",
    "sigma": "inv_gamma(5, 3)",
    "nu": "gamma(4, 0.4)",
    "zi": "beta(2, 5)",
    "oi": "beta(2, 5)",
    "hu": "beta(2, 4)",
}
CASES = {name: (name, "x + (1 | g)", {}) for name in FAMILIES} | {
    "correlated": ("binomial", "x + (1 + x + z | g)", {"priors": {"cor": "lkj(2)"}}),
    "nested": ("poisson", "x + (1 | g/sub)", {}),
    "crossed": ("negbinomial", "x + (1 | g) + (1 | h)", {}),
    "smooth": ("gaussian", "s(x, k=6) + (1 | g)", {"priors": {"sds": "normal(0, 0.5)"}}),
    "ar1": ("poisson", "x + ar1(period)", {"priors": {"rho": "normal(0.5, 0.4)"}}),
    "ar1_by": ("negbinomial", "x + (1 | g) + ar1(period, by=g)", {"priors": {"rho": "normal(0.5, 0.4)"}}),
    "rw1": ("sratio", "x + rw1(period)", {}),
    "rw1_by": ("gaussian", "x + rw1(period, by=f)", {}),
    "season": (
        "binomial",
        "x + season(period, period=4) + ar1(period)",
        {"priors": {"rho": "normal(0, 0.5)"}},
    ),
    "bym2": ("poisson", "x + bym2(area)", {}),
    "bym2_in_time": ("negbinomial", "x + (1 | g) + bym2(area) + rw1(period)", {}),
    "tight_counts": (
        "com_poisson",
        "x + (1 | g)",
        {"priors": {"Intercept": "normal(4, 1)", "shape": "lognormal(3, 1)"}},
    ),
    "by_threshold": ("sratio", "z + cs(x + f) + (1 | g)", {}),
    "heavy_tailed": (
        "binomial",
        "x + (1 | gr(g:h, dist='student'))",
        {"priors": {"df": "lognormal(1.5, 1)"}},
    ),
    "heavy_slopes": ("gaussian", "x + (1 + x | gr(g, dist='student'))", {"priors": {"cor": "lkj(2)"}}),
    "bounded": (
        "negbinomial",
        "x + z + f + (1 | g)",
        {
            "priors": {
                "Intercept": "uniform(0.5, 1.2)",
                "b": "uniform(0, 0.4)",
                "b_z": "double_exponential(0, 0.3)",
                "sd": "uniform(0.2, 0.6)",
                "shape": "uniform(1, 6)",
            }
        },
    ),
    "constants": (
        "negbinomial",
        "x + z + (1 | g) + (1 | h)",
        {
            "priors": {
                "Intercept": "constant(0.7)",
                "b_x": "constant(0.4)",
                "sd_g": "constant(0.5)",
                "shape": "constant(3)",
            }
        },
    ),
    "horseshoe": (
        "binomial",
        "x + z + f + factor(h) + (1 | g)",
        {"priors": {"b": "horseshoe(1, 0.2, 1, 1, 8)"}},
    ),
    "many_levels": ("negbinomial", "x + (1 | g)", {}),
    "cross_products": ("gaussian", "x + (1 | g) + (1 | h)", {}),
}
# In these, a third of the rows are open to each kind of censoring, at limits that are fixed beforehand.
CENSORED = {
    f"censored_{name}": (name, "x + (1 | g)", {}) for name, family in FAMILIES.items() if family.tails
}
CASES |= CENSORED | {"known_errors": ("gaussian", "x + (1 | g)", {"added": "se(t)"})}
# Rows and levels. These cases are large enough for a diagonal stage, and for a Gaussian's cross-products.
SIZES = {"known_errors": (13, 13), "many_levels": (600, 110), "cross_products": (600, 110, 40)}


@cache
def model(case):
    family, terms, options = CASES[case]
    rng = np.random.default_rng(0)
    rows, *levels = SIZES.get(case, [64])
    table = with_response(rng, predictors(rng, rows, *levels), family, np.zeros(rows))
    # The fifth of these ten periods has no row.
    table = table.with_columns(period=rng.choice([1, 2, 3, 4, 6, 7, 8, 9, 10], rows))
    # Of the areas, three have no row: one in the grid, and the two that touch only each other.
    table = table.with_columns(area=rng.permutation(3 + np.arange(rows) % 21))
    priors = {"Intercept": "normal(0.5, 1)", "b": "normal(0, 0.5)", "sd": "normal(0, 0.7)"}
    priors |= {
        extra.name: EXTRA_PRIORS[extra.name] for extra in FAMILIES[family].extras if "added" not in options
    }
    if FAMILIES[family].has_baseline:
        # Heights that lay close together would give times far beyond the knots, as no real data are.
        heights = build_design(table, spec_for(family, terms)).design.layout.thresholds
        del priors["Intercept"]
        priors |= {each.name: f"normal({0.8 * at - 3:.1f}, 0.2)" for at, each in enumerate(heights)}
    spec = spec_for(family, terms, options.get("added"), priors=priors | options.get("priors", {}))
    return build_design(table, spec, neighbours=island_graph() if "bym2" in terms else None)


def from_prior(rng, parameter, above=-np.inf, below=np.inf):
    a, b = parameter.prior.arguments[0], parameter.prior.arguments[-1]
    draw = {
        "constant": lambda: a,
        "uniform": lambda: rng.uniform(a, b),
        "double_exponential": lambda: rng.laplace(a, b),
        "student_t": lambda: parameter.prior.arguments[1] + b * rng.standard_t(a),
        "normal": lambda: rng.normal(a, b),
        "gamma": lambda: rng.gamma(a, 1 / b),
        "inv_gamma": lambda: b / rng.gamma(a),
        "lognormal": lambda: rng.lognormal(a, b),
        "beta": lambda: rng.beta(a, b),
    }[parameter.prior.distribution]
    while not above < (value := draw()) < below:
        pass
    return value


def lkj(rng, size, eta):
    """A Wishart's correlation matrix with 2 eta + size - 1 degrees of freedom is LKJ(eta)."""
    scatter = np.atleast_2d(stats.wishart.rvs(2 * eta + size - 1, np.eye(size), random_state=rng))
    return scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))


def penalised_weights(rng, term, sd, rho=None):
    """A series is simulated step by step, and areas by dense algebra. Neither uses the term's own matrix."""
    if term.is_over_areas:
        return sd * rng.multivariate_normal(np.zeros(term.levels), bym2_covariance(island_graph(), rho))
    shocks = rng.normal(0, sd, len(term.weights))
    if not term.precision:
        return shocks
    periods = {name.rpartition("[")[2].rpartition(",")[2] for name in term.weights}
    series = shocks.reshape(-1, len(periods))
    if term.form == "rw1":
        walks = series.cumsum(axis=1)
        return (walks - walks.mean(axis=1, keepdims=True)).ravel()
    for at in range(1, len(periods)):
        series[:, at] = rho * series[:, at - 1] + np.sqrt(1 - rho**2) * series[:, at]
    return series.ravel()


def shrunk_values(rng, horseshoe):
    scale, count = from_prior(rng, horseshoe.scale, above=0), len(horseshoe.coefficients)
    local = scale * rng.standard_t(horseshoe.df, count)
    slab = horseshoe.scale_slab**2 * horseshoe.df_slab / rng.chisquare(horseshoe.df_slab)
    values = rng.normal(0, np.sqrt(slab * local**2 / (slab + local**2)) * horseshoe.units)
    return {horseshoe.scale.name: scale, **dict(zip(horseshoe.coefficients, values, strict=True))}


def true_values(rng, layout):
    family, predictor = FAMILIES[layout.family], layout.predictors[0]
    truth = shrunk_values(rng, predictor.horseshoe) if predictor.horseshoe else {}
    slopes = [slope for each in layout.predictors for slope in each.coefficients if slope.name not in truth]
    truth |= {slope.name: from_prior(rng, slope) for slope in slopes}
    at_means = {
        each.parameter: np.dot([truth[slope.name] for slope in each.coefficients], each.column_means)
        for each in layout.predictors
    }
    if predictor.intercept:
        truth[predictor.intercept.name] = from_prior(rng, predictor.intercept) - at_means["mu"]
    cuts = [
        from_prior(rng, threshold) + at_means["mu"] + at_means.get(specific_name(k), 0)
        for k, threshold in enumerate(layout.thresholds)
    ]
    if layout.knots and cuts != sorted(cuts):
        return true_values(rng, layout)
    cuts = cuts if family.ordinal and family.ordinal.is_sequential else sorted(cuts)
    truth |= dict(zip((threshold.name for threshold in layout.thresholds), cuts, strict=True))
    for constant, extra in zip(layout.constants, family.extras, strict=False):
        truth[constant.name] = from_prior(rng, constant, above=LINKS[extra.link].limits[0])
    for term in predictor.groups:
        sds = np.array([from_prior(rng, sd, above=0) for sd in term.sds])
        correlation = lkj(rng, len(sds), term.lkj)
        effects = rng.multivariate_normal(
            np.zeros(len(sds)), correlation * np.outer(sds, sds), len(term.levels)
        )
        if term.df:
            df = truth[term.df.name] = from_prior(rng, term.df, above=1)
            effects *= np.sqrt(df / rng.chisquare(df, (len(effects), 1)))
        truth |= dict(zip((sd.name for sd in term.sds), sds, strict=True))
        truth |= dict(zip(term.correlations, correlation[np.tril_indices(len(sds), -1)], strict=True))
        truth |= dict(zip(np.ravel(term.effects), effects.T.ravel(), strict=True))
    for term in predictor.penalised:
        own = [from_prior(rng, parameter, *limits) for parameter, limits in term.hyperparameters()]
        truth |= dict(zip((parameter.name for parameter, _ in term.hyperparameters()), own, strict=True))
        truth |= dict(zip(term.weights, penalised_weights(rng, term, *own), strict=True))
    truth |= layout.fixed()
    names = tuple(layout.classes())
    return Draws(names, np.array([truth[name] for name in names]).reshape(-1, 1, 1))


def simulate(case, executable, number):
    """Each quantity's rank as a share, made continuous by a random jitter; and whether the fit failed."""
    rng, built = np.random.default_rng([zlib.crc32(case.encode()), number]), model(case)
    layout, family = built.design.layout, FAMILIES[built.design.layout.family]

    def predicted(draws):
        return distributions(layout, built.observations.matrices, draws.of, draws.count).at(slice(None))

    truth = true_values(rng, layout)
    with np.errstate(all="ignore"):
        y = family.sample(rng, predicted(truth))
        observations = replace(built.observations, response=y[:, 0])
        if case in CENSORED:
            bounds = recorded(y[:, 0], *inspections(np.random.default_rng(0), built.observations.response))
            observations = replace(
                observations, response=np.where(bounds.kind, np.nan, y[:, 0]), bounds=bounds
            )
        sampled, convergence = fit(
            layout, observations, Sampler(seed=number, chains=2), executable=executable
        )
        thinned = Draws(truth.names, np.concatenate(sampled.draws.parts)[:, :, ::THIN])
        true, drawn = (
            np.vstack(
                [
                    draws.of(truth.names),
                    likelihood(layout, observations, np.arange(len(y)), draws.of, draws.count)
                    .at(slice(None))
                    .sum(axis=0),
                ]
            )
            for draws in (truth, thinned)
        )
    # The draws of a constant all tie with its value.
    ties = (drawn == true).sum(axis=1)
    ranks = ((drawn < true).sum(axis=1) + (1 + ties) * rng.random(len(true))) / (thinned.count + 1)
    failed = not convergence.is_usable(sampled.sample_stats["diverging"].mean())
    # A failed fit counts against us, as the most extreme rank.
    return ranks * (not failed), failed


def without_jacobian():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(shutil.copytree(SOURCE, f"{folder}/stan"))
        code = (source / "whitening.cpp").read_text()
        assert code.count(JACOBIAN_TERM) == code.count("solved.data(), weight);") == 1
        code = code.replace(JACOBIAN_TERM, "double result = 0;").replace(
            "solved.data(), weight);", "solved.data(), 0);"
        )
        (source / "whitening.cpp").write_text(code)
        return sampler_program(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument(
        "--without-jacobian", action="store_true", help="drop the whitening's log determinant"
    )
    options = parser.parse_args()
    executable = without_jacobian() if options.without_jacobian else sampler_program()
    p_values = []
    print("| Case | Quantities | Failed fits | Least p | Of |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        for case in options.cases:
            ranks, failed = zip(
                *pool.map(partial(simulate, case, executable), range(options.simulations)), strict=True
            )
            # The folded ranks show a posterior that is too wide or too narrow.
            both = np.stack([ranks, np.abs(2 * np.array(ranks) - 1)])
            found = stats.kstest(both, "uniform", axis=1).pvalue
            names = [*model(case).design.layout.classes(), "log-likelihood"]
            worst = names[found.min(axis=0).argmin()]
            print(f"| {case} | {len(names)} | {sum(failed)} | {found.min():.2g} | {worst} |", flush=True)
            p_values += list(found.ravel())
    adjusted = min(1, min(p_values) * len(p_values))
    print(
        f"{len(p_values)} tests; Bonferroni p = {adjusted:.2g}: {'passes' if adjusted > LEVEL else 'FAILS'}"
    )
    return int(adjusted <= LEVEL)


if __name__ == "__main__":
    sys.exit(main())

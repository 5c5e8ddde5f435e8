"""Regressions over HTTP, from an upload to their answers."""

import io
import runpy

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from harness.real_data import shared_file
from harness.simulation import predictors, road_network, spec_for, with_response
from riskfit.model.families import FAMILIES

REFERENCE_CASES = [
    *(
        "air_pooled",
        "air_unpooled",
        "air_partial",
        "air_beta_binomial",
        "surgical",
        "ships",
        "roads",
        "stroke",
    ),
    *("salamanders", "salamanders_crossed", "fish", "sleepstudy", "sea_zinb"),
]


@pytest.mark.parametrize("case", REFERENCE_CASES)
def test_a_reference_case_agrees_with_brms_and_meets_the_targets(service, case):
    checker = runpy.run_path(shared_file("check_reference.py"))
    assert checker["check"](checker["Service"](service.url, service.key), case)["faults"] == []


def inflated(zi, y, base, pile=0):
    return np.log(zi * (y == pile) + (1 - zi) * base.pmf(y))


def hurdled(hu, y, base):
    return np.log(hu if y == 0 else (1 - hu) * base.pmf(y) / base.sf(0))


def ordered(y, x, cuts, slope):
    below = [0, *(expit(cut - slope * x) for cut in cuts), 1]
    return np.log(np.maximum(below[y + 1] - below[y], 1e-300))


INTERCEPT, SHARE, POSITIVE = stats.norm(0, 2), stats.beta(2, 3), stats.gamma(2, scale=4)
PRIORS = {"zi": SHARE, "oi": SHARE, "hu": SHARE, "Intercept": INTERCEPT, "b": INTERCEPT}
WRITTEN = {INTERCEPT: "normal(0, 2)", SHARE: "beta(2, 3)", POSITIVE: "gamma(2, 0.25)"}
# The families that no reference case covers, as scipy has them. Parameters are in the summary's order.
SCIPY_MODELS = {
    "zero_inflated_binomial": lambda y, x, b, zi: inflated(zi, y, stats.binom(12, expit(b))),
    "zero_inflated_beta_binomial": lambda y, x, b, phi, zi: inflated(
        zi, y, stats.betabinom(12, phi * expit(b), phi * expit(-b))
    ),
    "one_inflated_beta_binomial": lambda y, x, b, phi, oi: inflated(
        oi, y, stats.betabinom(12, phi * expit(b), phi * expit(-b)), 12
    ),
    "hurdle_poisson": lambda y, x, b, hu: hurdled(hu, y, stats.poisson(np.exp(b))),
    "hurdle_negbinomial": lambda y, x, b, k, hu: hurdled(hu, y, stats.nbinom(k, k / (k + np.exp(b)))),
    "student": lambda y, x, b, sigma, nu: stats.t.logpdf(y, nu, b, sigma),
    "lognormal": lambda y, x, b, sigma: stats.lognorm.logpdf(y, sigma, scale=np.exp(b)),
    "gamma": lambda y, x, b, shape: stats.gamma.logpdf(y, shape, scale=np.exp(b) / shape),
    "cumulative": lambda y, x, *rest: ordered(y, x, rest[:3], rest[3]),
}


@pytest.mark.parametrize("family", SCIPY_MODELS)
def test_a_family_without_a_reference_case_agrees_with_integration_of_scipys_density(api, family):
    rng = np.random.default_rng(4)
    table = pl.DataFrame({"x": [-1, 1] * 60, "n": 12})
    table = with_response(rng, table, family, 0.8 + 0.3 * table["x"].to_numpy())
    table = table.with_columns(pl.col("y").round(1) + (0.1 if FAMILIES[family].support == "positive" else 0))
    classes = [
        "Intercept",
        *(["b"] if family == "cumulative" else []),
        *(e.name for e in FAMILIES[family].extras),
    ]
    priors = {name: WRITTEN[PRIORS.get(name, POSITIVE)] for name in classes}
    spec = spec_for(family, "x" if family == "cumulative" else "1", priors=priors)
    job = api.fit(api.upload(table), spec.model_dump(), sampler={"seed": 1})
    summary = api.get(f"/v1/jobs/{job['id']}/summary").json()["parameters"]

    # The midpoint rule, on a grid far wider than the posterior.
    axes, steps = [], 20 if family == "cumulative" else 48
    for one in summary:
        prior = PRIORS.get(one["class"], POSITIVE)
        least, most = (1, np.inf) if one["name"] == "nu" else prior.support()
        edges = np.linspace(
            max(least, one["mean"] - 6 * one["sd"]), min(most, one["mean"] + 8 * one["sd"]), steps + 1
        )
        axes.append((edges[1:] + edges[:-1]) / 2)
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    log_mass = sum(
        PRIORS.get(one["class"], POSITIVE).logpdf(axis) for one, axis in zip(summary, grid, strict=True)
    )
    for y, x, count in table.group_by("y", "x").len().rows():
        log_mass = log_mass + count * SCIPY_MODELS[family](y, x, *grid)
    mass = np.exp(log_mass - log_mass.max())
    for one, axis in zip(summary, grid, strict=True):
        mean = (mass * axis).sum() / mass.sum()
        assert one["mean"] == pytest.approx(mean, abs=4 * one["mcse_mean"] + 0.01 * one["sd"])
        assert one["sd"] == pytest.approx(np.sqrt((mass * (axis - mean) ** 2).sum() / mass.sum()), rel=0.08)


def draws_of(api, job):
    return pl.read_parquet(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/draws?format=parquet").content))


def test_the_resolved_job_repeats_its_draws_and_any_change_gives_new_ones(api):
    rng = np.random.default_rng(1)
    table = with_response(rng, predictors(rng, 60), "poisson", np.ones(60))
    dataset = api.upload(table)
    job = api.fit(dataset, {"formula": "y ~ x + (1 | g)", "family": "poisson"})
    model, sampler, draws = job["model"], job["sampler"], draws_of(api, job)
    assert draws.equals(draws_of(api, api.fit(dataset, model, sampler=sampler)))
    one_cell_changed = api.upload(table.with_columns(pl.col("y") + (pl.int_range(60) == 7)))
    for changed in [
        api.fit(one_cell_changed, model, sampler=sampler),
        api.fit(dataset, model | {"priors": model["priors"] | {"b_x": "normal(0, 0.3)"}}, sampler=sampler),
        api.fit(dataset, model, sampler=sampler | {"seed": sampler["seed"] + 1}),
    ]:
        assert draws["b_x"].mean() != draws_of(api, changed)["b_x"].mean()


def test_a_weighted_table_fits_as_the_expanded_one(api):
    table = pl.DataFrame({"y": [0, 1, 4, 0, 2, 9], "f": list("aaabbb"), "w": [20, 9, 3, 6, 11, 2]})
    expanded = table[np.repeat(np.arange(6), table["w"])]
    jobs = [
        api.fit(api.upload(rows), {"formula": f"{left} ~ f", "family": "negbinomial"}, sampler={"seed": 1})
        for rows, left in [(table, "y | weights(w)"), (expanded, "y")]
    ]
    assert jobs[0]["model"]["priors"] == jobs[1]["model"]["priors"]
    weighted, plain = (draws_of(api, job)["b_f[b]"] for job in jobs)
    assert stats.ks_2samp(weighted[::4], plain[::4]).pvalue > 1e-3


def test_too_many_draws_of_too_many_parameters_are_refused(api):
    dataset = api.upload(pl.DataFrame({"y": [0, 1] * 2000, "g": np.arange(4000) // 2}))
    model = {"formula": "y ~ (1 | g)", "family": "bernoulli"}
    body = {"dataset": dataset["id"], "model": model, "sampler": {"chains": 16, "draws": 20_000}}
    assert api.post("/v1/jobs", json=body).json()["code"] == "too_many_draws"


def test_a_fit_whose_effects_are_stored_in_single_precision_answers_every_way(api):
    model = {"family": "negbinomial", "formula": "crashes ~ log(aadt) + lanes + offset(log(km)) + (1 | site)"}
    job = api.fit(api.upload(road_network(1000)), model, sampler={"seed": 1})
    path = f"/v1/jobs/{job['id']}"
    summary = {each["name"]: each for each in api.get(f"{path}/summary").json()["parameters"]}
    for name, truth in {"b_log(aadt)": 0.6, "sd_site__Intercept": 0.5, "shape": 8}.items():
        assert abs(summary[name]["mean"] - truth) < 3 * summary[name]["sd"]
    effect = "r_site[7,Intercept]"
    draws = pl.read_csv(api.get(f"{path}/draws", params={"parameters": effect, "format": "csv"}).content)
    assert draws[effect].mean() == pytest.approx(summary[effect]["mean"], abs=1e-6)
    assert api.get(f"{path}/diagnostics").json()["targets_met"]
    assert api.get(f"{path}/loo").json()["reliable"]
    assert api.get(f"{path}/report").status_code == 200

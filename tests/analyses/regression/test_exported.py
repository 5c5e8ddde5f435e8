import io

import arviz_stats
import numpy as np
import polars as pl
import pytest
import xarray
from scipy import stats

from riskfit.analyses.regression.exported import regression_outcomes
from riskfit.errors import InputError
from riskfit.jobs import Parent, Result, Sampler
from riskfit.posterior import netcdf
from riskfit.posterior.export import export_draws
from riskfit.posterior.stored import with_fewer_draws
from tests.analyses.regression.invented import MODELS, invent, of_family, table

BOTH = ("log_likelihood", "posterior_predictive")


def exported(fit, include=BOTH, draws=4000, wanted=()):
    parameters = [{"name": name, "class": kind} for name, kind in fit.built.design.layout.classes().items()]
    stored = with_fewer_draws(fit.stored() | Result({"summary": {"parameters": parameters}}), draws)
    job = Parent("job_1", {}, Sampler(seed=1), lambda: fit.table, stored)
    parts = export_draws(stored, job.id, "netcdf", wanted, lambda: regression_outcomes(job), include)
    return xarray.open_datatree(io.BytesIO(b"".join(parts)), engine="h5netcdf")


@pytest.mark.parametrize("family", MODELS)
def test_every_family_gives_the_jobs_own_score_and_predictions(family):
    fit = of_family(family, table(20))
    tree, name = exported(fit), fit.built.design.response.label
    own = fit.loo().frame("pointwise")
    within = np.log(np.exp(tree.log_likelihood[name]).mean(["chain", "draw"]))
    assert within.to_numpy() == pytest.approx((own["elpd"] + own["p_loo"]).to_numpy(), abs=1e-4)
    simulated = tree.posterior_predictive[name].to_numpy().reshape(4000, -1)
    assert (abs(simulated.mean(axis=0) - fit.means(fit.table)) <= 5 * simulated.std(axis=0) / 4000**0.5).all()
    assert simulated.dtype == tree.observed_data[name].dtype


def test_each_value_belongs_to_its_row_and_its_draw(monkeypatch):
    monkeypatch.setattr(netcdf, "_CELLS_AT_ONCE", 1)
    rows = table(30).with_columns(x=pl.when(pl.int_range(30) != 4).then("x"))
    rows[7, "n"] = rows[7, "y"] = 0
    fit = invent("y | trials(n) ~ x + (1 + x | g)", "binomial", rows, missing="drop")
    tree, kept = exported(fit, draws=40), np.delete(np.arange(30), [4, 7])
    rows, posterior = rows[kept], tree.posterior
    assert (list(tree.observed_data["row"]), list(posterior["draw"])) == (
        list(kept + 1),
        list(range(1, 1000, 100)),
    )
    assert list(tree.observed_data["y"]) == list(rows["y"])
    assert list(tree.constant_data["trials"]) == list(rows["n"])
    effects = posterior["r_g"].sel(g=list(rows["g"])).to_numpy()
    intercept, slope = (posterior[name].to_numpy()[..., None] for name in ("b_Intercept", "b_x"))
    assert np.array_equal(effects[..., 0, 1].ravel(), fit["r_g[7,x]"][::100])
    eta = intercept + effects[..., 0] + (slope + effects[..., 1]) * rows["x"].to_numpy()
    expected = stats.binom.logpmf(rows["y"], rows["n"], 1 / (1 + np.exp(-eta)))
    assert np.allclose(tree.log_likelihood["y"], expected)


def test_a_weighted_row_is_as_many_observations_wherever_arviz_would_count_them():
    fit = invent("y | weights(w) ~ x", "poisson")
    tree, plain = exported(fit), exported(fit, ())
    assert arviz_stats.loo(tree).elpd == pytest.approx(fit.loo().document("loo")["elpd"], abs=0.01)
    assert list(tree.observed_data["y"]) == list(np.repeat(fit.table["y"], fit.table["w"]))
    assert list(tree.constant_data["row"]) == list(np.repeat(np.arange(1, 61), fit.table["w"]))
    assert set(plain.children) == {"posterior", "observed_data", "constant_data"}
    assert list(plain.constant_data["weight"]) == list(fit.table["w"])


def test_ordered_levels_have_the_scores_that_predictions_give_them():
    fit = of_family("cumulative")
    expected = fit.table["grade"].replace_strict({"low": 1, "mid": 2, "high": 3})
    assert list(exported(fit, ()).observed_data["grade"]) == list(expected)


def test_columns_may_be_named_like_arvizs_dimensions_or_like_parameters():
    rows = table().rename({"y": "row", "g": "chain", "f": "shape"})
    tree = exported(invent("row ~ (1 | chain) + (1 | shape)", "negbinomial", rows), draws=40)
    assert tree.posterior["r_chain"].dims == ("chain", "draw", "chain_", "chain_coefficient")
    assert list(tree.posterior["r_shape"]["shape_"]) == ["a", "b", "c"]
    assert tree.log_likelihood["row"].shape == (4, 10, 60)


def test_scattered_effects_keep_their_own_names():
    wanted = ["r_g[7,x]", "r_g[8,Intercept]"]
    assert list(exported(invent("y ~ (1 + x | g)", "poisson"), (), wanted=wanted).posterior) == wanted


def test_too_large_a_group_is_refused_with_the_draws_that_fit():
    fit = invent("y | weights(w) ~ x", "poisson", table().with_columns(w=1000))
    with pytest.raises(InputError, match=r"60,000 observations × 4,000 draws .* draws=208"):
        exported(fit)


def test_draws_from_the_priors_have_no_log_likelihood():
    with pytest.raises(InputError, match="prior_only"):
        exported(invent("y ~ x", "poisson", prior_only=True))


def test_a_censored_count_is_scored_by_its_tail_and_is_not_passed_off_as_observed():
    fit = invent("y | cens(x > 0) ~ x", "poisson")
    tree, y = exported(fit, ["log_likelihood"], draws=4), fit.table["y"].to_numpy()
    mean = np.exp(fit["b_Intercept"][0] + fit["b_x"][0] * fit.table["x"].to_numpy())
    expected = np.where(fit.table["x"] > 0, stats.poisson.logsf(y, mean), stats.poisson.logpmf(y, mean))
    assert np.allclose(tree.log_likelihood["y"][0, 0], expected)
    assert np.array_equal(tree.observed_data["y"], np.where(fit.table["x"] > 0, np.nan, y), equal_nan=True)
    assert list(tree.constant_data["censored"]) == list(np.where(fit.table["x"] > 0, "right", "none"))
    assert list(tree.constant_data["above"]) == list(y)
    with pytest.raises(InputError, match="censored"):
        exported(fit)


def test_known_errors_reach_both_groups():
    fit = invent("amount | se(t) ~ 1", "gaussian", fixed={"b_Intercept": 1})
    tree, errors = exported(fit), fit.table["t"].to_numpy()
    assert np.allclose(tree.constant_data["se"], errors)
    assert np.allclose(tree.log_likelihood["amount"], stats.norm.logpdf(fit.table["amount"], 1, errors))
    assert np.allclose(tree.posterior_predictive["amount"].std(["chain", "draw"]), errors, rtol=0.05)

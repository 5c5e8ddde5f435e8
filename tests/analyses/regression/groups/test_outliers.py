"""Leave-level-out tail probabilities against direct integration, and the verdicts drawn from them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logit

from riskfit.analyses.regression.groups.outliers import discoveries, far_levels, outliers
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted
from riskfit.model.families.links import LINKS
from riskfit.model.spec import RegressionSpec

DEATHS = "y | trials(n) ~ 1 + (1 | g)"


def fitted(columns, formula, family, **spec):
    """Returns the design, the observations and the draws. Levels are named by their numbers."""
    table = pl.DataFrame(columns).with_columns(pl.col("g").cast(str).str.zfill(3))
    built = build_design(table, RegressionSpec(formula=formula, family=family, **spec))
    sampled, _ = fit(built.design.layout, built.observations, Sampler(seed=1, chains=2, draws=400))
    return built.design, built.observations, sampled.draws


def judged(columns, formula, family, **spec):
    design, observations, draws = fitted(columns, formula, family, **spec)
    return outliers(design, observations, "g", draws.of)


def verdicts(found):
    return {at: "high" if found.is_high[at] else "low" for at in np.flatnonzero(found.is_outlier).tolist()}


def hospitals(count, sd, first=(), seed=1):
    deaths = np.random.default_rng(seed).binomial(
        300, expit(logit(0.04) + sd * stats.norm.ppf((np.arange(count) + 0.5) / count))
    )
    deaths = np.concatenate([first, deaths]).astype(int)
    return {"g": np.arange(len(deaths)), "y": deaths, "n": np.full(len(deaths), 300)}


def integrated(own, others):
    """The two-sided mid-probability of `own` deaths in 300, on a plain grid of the mean and the SD."""
    sds, z = 0.05 * np.sinh(np.linspace(0, 4.5, 60)), np.linspace(-9, 9, 181)
    risks = expit(np.linspace(-5, -1.5, 101)[:, None, None] + sds[:, None] * z)
    normal = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    log_likelihood = sum(
        times * np.log(np.exp(y * np.log(risks) + (300 - y) * np.log1p(-risks)) @ normal)
        for y, times in zip(*np.unique(others, return_counts=True), strict=True)
    )
    weights = np.exp(log_likelihood - log_likelihood.max()) * stats.t.pdf(sds / 2.5, 3) * np.gradient(sds)
    weights[:, 0] /= 2
    used = weights > 1e-22 * weights.max()
    tails = stats.binom.sf(own, 300, risks[used]) + stats.binom.pmf(own, 300, risks[used]) / 2
    high = weights[used] @ tails @ normal / weights.sum()
    return 2 * min(high, 1 - high)


@pytest.mark.parametrize(("count", "sd", "deaths"), [(99, 0, 36), (99, 0, 60), (11, 0.3, 70), (39, 0.1, 0)])
def test_the_tail_is_that_of_a_fit_without_the_level_however_small(count, sd, deaths):
    table = hospitals(count, sd, [deaths])
    found, y = judged(table, DEATHS, "binomial"), table["y"]
    assert verdicts(found) == {0: "high" if deaths else "low"}
    assert found.p[0] == pytest.approx(integrated(y[0], y[1:]), rel=0.1)
    assert found.p[1] == pytest.approx(integrated(y[1], y[2:]), rel=0.1)


def test_three_bad_levels_do_not_mask_each_other():
    table = hospitals(12, 0, [45, 46, 47])
    assert integrated(47, np.delete(table["y"], 2)) > 0.02
    assert verdicts(judged(table, DEATHS, "binomial")) == dict.fromkeys(range(3), "high")


def test_among_few_levels_a_chance_is_that_of_a_real_fit_without_the_level():
    y, w = np.array([1, 14601, 79, 132, 92, 155, 181, 112]), np.array([-19, 7, 10, 3, -10, 2, -12, -17]) / 10
    table = pl.DataFrame({"g": range(8), "y": y, "w": w, "kind": list("abcabcab")})
    found, rng = judged(table, "y ~ kind + w + (1 | g)", "poisson"), np.random.default_rng(0)
    assert not found.is_outlier.any()
    for at in (1, 3):
        draws = fitted(table.filter(pl.col("g") != at), "y ~ kind + w + (1 | g)", "poisson")[2]
        intercept, kind, slope, sd = draws.of(["b_Intercept", "b_kind[b]", "b_w", "sd_g__Intercept"])
        above = np.mean(rng.normal(intercept + kind * (at == 1) + slope * w[at], sd) > np.log(y[at]))
        assert found.p[at] == pytest.approx(2 * min(above, 1 - above), abs=0.15)


def test_a_far_level_is_named_for_the_fit_and_a_sound_table_has_none():
    assert far_levels(*fitted(hospitals(60, 0, [40]), DEATHS, "binomial")) == {"g": ["000"]}
    assert far_levels(*fitted(hospitals(60, 0.8), DEATHS, "binomial")) == {}
    assert far_levels(*fitted(hospitals(60, 0, [40]), DEATHS, "binomial", prior_only=True)) == {}


def test_discoveries_are_those_of_benjamini_and_hochberg():
    p = np.random.default_rng(0).beta(0.1, 1, 200)
    assert np.array_equal(discoveries(p, len(p)), stats.false_discovery_control(p) <= 0.05)


def test_heavy_tailed_effects_change_no_verdict_and_leave_no_level_far():
    table = hospitals(60, 0, [40])
    design, observations, draws = fitted(table, 'y | trials(n) ~ (1 | gr(g, dist="student"))', "binomial")
    found = outliers(design, observations, "g", draws.of)
    assert found.p == pytest.approx(judged(table, DEATHS, "binomial").p, rel=0.05)
    assert far_levels(design, observations, draws) == {}


def levels_apart(rows):
    """Returns a generator, each row's level of 24, and its effect. The first two levels stand out."""
    g, effects = np.arange(24 * rows) % 24, np.array([2.2, -2.6, *np.linspace(-0.3, 0.3, 22)])
    return np.random.default_rng(4), g, effects[g]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_finds_a_high_level_and_a_low_one(name):
    family = FAMILIES[name]
    rng, g, eta = levels_apart(60 if family.support in ("binary", "ordered") or family.has_baseline else 12)
    usual = {"shape": 4.0, "phi": 20.0, "sigma": 0.7, "nu": 5.0, "zi": 0.1, "oi": 0.1, "hu": 0.1}
    extras = {each.name: LINKS[each.link].forward(np.array(usual[each.name])) for each in family.extras}
    trials = np.full(len(g), 20.0 if family.support == "successes" else 1.0)
    predicted = Predicted(
        family.links[0], eta + 2 * (family.support == "count"), extras, trials, np.array([-1, 1]), (0.0, 1.0)
    )
    with np.errstate(all="ignore"):
        table = {"g": g, "y": family.sample(rng, predicted), "n": trials}
    formula = DEATHS if family.support == "successes" else "y ~ (1 | g)"
    spec = {"levels": [0, 1, 2]} if family.support == "ordered" else {}
    assert verdicts(judged(table, formula, name, **spec)) == {0: "high", 1: "low"}


@pytest.mark.parametrize("structure", ["slopes", "children", "parents", "crossed", "predictor"])
def test_what_other_terms_explain_makes_no_outlier_and_hides_none(structure):
    rng, g, eta = levels_apart(16)
    x, z = rng.normal(size=len(g)) + g % 3, rng.normal(size=200)
    others = {
        "children": np.arange(len(g)) % 192,
        "parents": g % 8,
        "crossed": (g + rng.integers(0, 3, len(g))) % 9,
    }
    h = others.get(structure, g)
    terms, added = {
        "slopes": ("x + (1 + x | g)", 0.2 * z[g] * x),
        "children": ("(1 | g) + (1 | h)", 0.5 * z[h]),
        "predictor": ("I(h == 9) + I(h == 5) + (1 | g)", 3.0 * (g == 5)),
    }.get(structure, ("(1 | g) + (1 | h)", z[h]))
    table = {"g": g, "h": h, "x": x, "y": rng.poisson(np.exp(2 + eta + added))}
    assert verdicts(judged(table, f"y ~ {terms}", "poisson")) == {0: "high", 1: "low"}


def test_weights_count_as_rows_written_out():
    rng, g, eta = levels_apart(30)
    rows = pl.DataFrame({"g": g, "y": rng.binomial(1, expit(eta))})
    weighted = judged(rows.group_by("g", "y").len().sort("g", "y"), "y | weights(len) ~ (1 | g)", "bernoulli")
    assert weighted.p == pytest.approx(judged(rows, "y ~ (1 | g)", "bernoulli").p, rel=0.05)


def test_a_level_with_too_many_zeros_is_low():
    rng, g, eta = levels_apart(60)
    table = {"g": g, "y": (1 + rng.poisson(2, len(g))) * (rng.random(len(g)) > expit(eta))}
    found = judged(table, "y ~ (1 | g)", "hurdle_poisson", parameter_formulas={"hu": "~ (1 | g)"})
    assert verdicts(found) == {0: "low", 1: "high"}


def test_measurements_have_the_tail_of_students_t_in_any_unit():
    rng, g, eta = levels_apart(3)
    y = 1e9 + 1000 * (eta + rng.normal(0, 0.01, len(g)))
    means = np.bincount(g, y) / 3
    rest = means[2:]
    # Under a flat prior on the SD, that is a t with two fewer degrees of freedom than there are levels.
    scale = np.sqrt(rest.var() * 22 / 20 * (1 + 1 / 22))
    expected = 2 * stats.t.sf(np.abs(means[:2] - rest.mean()) / scale, 20)
    found = judged({"g": g, "y": y}, "y ~ (1 | g)", "gaussian", priors={"sd": "normal(0, 1e6)"})
    assert found.p[:2] == pytest.approx(expected, rel=0.1)


def test_a_callers_prior_on_the_sd_counts():
    table = hospitals(3, 0, [40])
    assert verdicts(judged(table, DEATHS, "binomial")) == {}
    assert verdicts(judged(table, DEATHS, "binomial", priors={"sd": "normal(0, 0.1)"})) == {0: "high"}


def test_two_levels_cannot_be_judged():
    found = judged(hospitals(1, 0, [90]), DEATHS, "binomial")
    assert (np.isnan(found.p).all(), found.is_outlier.any()) == (True, False)


@pytest.mark.parametrize("far", [[], [36], [42], [45, 50, 55, 60, 65, 70, 75, 80]])
def test_the_quick_look_at_a_fit_misses_no_level_that_the_full_test_warns_of(far):
    design, observations, draws = fitted(hospitals(50, 0.15, far), DEATHS, "binomial")
    full = outliers(design, observations, "g", draws.of)
    due = np.flatnonzero((full.p * len(full.p) <= 0.002) & (full.shrinkage >= 0.5))
    assert sorted(map(int, far_levels(design, observations, draws).get("g", []))) == due.tolist()
    assert bool(len(due)) == bool(far)

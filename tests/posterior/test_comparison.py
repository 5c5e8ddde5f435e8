import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize

from riskfit.errors import InputError
from riskfit.jobs import Result
from riskfit.posterior.comparison import compare, stacking_weights
from riskfit.posterior.loo import Fingerprint, loo_result
from tests.analyses.regression.invented import invent, table

BASE = np.random.default_rng(0).normal(-2, 1, 200)
NOISE = np.resize([1.0, -1.0], 200)


def scored(elpd, high_k=(), weight=1, **marks):
    rows = np.arange(len(elpd))
    frame = pl.DataFrame({"elpd": elpd, "p_loo": 0.0, "high_k": np.isin(rows, high_k), "weight": weight})
    return loo_result(
        frame, Fingerprint(rows="", response="", weights="", measure="mass", trials=None, **marks)
    )


def test_a_clear_leader_is_best_and_differences_are_paired():
    found = compare({"worse": scored(BASE - 0.1 + 0.2 * NOISE, high_k=range(50)), "better": scored(BASE)})
    assert (found.best, [each.job for each in found.data]) == ("better", ["better", "worse"])
    assert [each.elpd_diff for each in found.data] == pytest.approx([0, -20])
    assert [each.se_diff for each in found.data] == pytest.approx(
        [0, np.sqrt(200) * np.std(0.2 * NOISE, ddof=1)]
    )
    assert [(each.reliable, each.weight) for each in found.data] == [(True, 1), (False, 0)]


@pytest.mark.parametrize("rival", [BASE - 3.9 / 200, BASE - 0.1 + NOISE], ids=["under 4", "under 2 SE"])
def test_a_small_or_noisy_lead_names_none(rival):
    found = compare({"a": scored(BASE), "b": scored(rival)})
    assert found.best is None
    assert "More data" in found.verdict


def test_the_lead_must_be_clear_over_every_rival_not_just_the_next():
    found = compare({"a": scored(BASE), "b": scored(BASE - 0.05), "c": scored(BASE - 0.1 + NOISE)})
    assert (found.best, "a leads c" in found.verdict) == (None, True)


def test_a_leader_may_have_one_high_k_in_a_hundred_and_no_more():
    assert compare({"a": scored(BASE, high_k=[0, 1]), "b": scored(BASE - 1)}).best == "a"
    found = compare({"a": scored(BASE, high_k=[0, 1, 2]), "b": scored(BASE - 1)})
    assert (found.best, "cannot be trusted" in found.verdict) == (None, True)


@pytest.mark.parametrize("doubt", [{"high_k": range(9)}, {"sees_future": True}])
def test_cross_validation_is_advised_only_where_every_job_has_it(doubt):
    for can in (True, False):
        found = compare({"a": scored(BASE, **doubt), "b": scored(BASE - 1, can_cross_validate=can)})
        assert ("Cross-validation" in found.verdict, "would settle it" in found.verdict) == (can, True)


def test_a_lead_that_rests_on_high_k_rows_names_none():
    base = np.tile(BASE, 5)
    found = compare({"a": scored(base + 5 * (np.arange(1000) < 10), high_k=range(10)), "b": scored(base)})
    assert (found.best, "rests on" in found.verdict) == (None, True)


def test_frequency_weights_count_as_observations():
    elpds = {"a": BASE, "b": BASE - 0.1 + NOISE}
    weighted = compare({job: scored(elpd, weight=9) for job, elpd in elpds.items()})
    expanded = compare({job: scored(np.repeat(elpd, 9)) for job, elpd in elpds.items()})
    assert weighted.best == "a"
    assert weighted.data[1].model_dump() == pytest.approx(expanded.data[1].model_dump(), abs=1e-5)


GAPS = table().with_columns(
    one=1,
    n2=pl.col("n") + 1,
    same=0,
    said=pl.col("yes").replace_strict({0: "survived", 1: "died"}),
    early=pl.when(pl.int_range(60) != 3).then("x"),
    late=pl.when(pl.int_range(60) != 4).then("x"),
)


def loo(formula, family, **spec):
    return invent(formula, family, GAPS, **spec).loo()


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (
            ("y ~ early", "poisson", {"missing": "drop"}),
            ("y ~ late", "poisson", {"missing": "drop"}),
            "different rows",
        ),
        (("y ~ x", "poisson", {}), ("n ~ x", "poisson", {}), "responses differ"),
        (("amount ~ x", "gaussian", {}), ("log(amount) ~ x", "gaussian", {}), "responses differ"),
        (("y | trials(n) ~ x", "binomial", {}), ("y | trials(n2) ~ x", "binomial", {}), "trials differ"),
        (("y ~ x", "poisson", {}), ("y | weights(w) ~ x", "poisson", {}), "weights differ"),
        (("y ~ x", "poisson", {}), ("y ~ x", "gaussian", {}), "densities"),
        (
            ("said ~ x", "bernoulli", {"event": "died"}),
            ("said ~ x", "bernoulli", {"event": "survived"}),
            "event",
        ),
    ],
)
def test_different_observations_are_refused_with_the_cause(one, other, cause):
    with pytest.raises(InputError, match=cause):
        compare({"a": loo(*one[:2], **one[2]), "b": loo(*other[:2], **other[2])})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("yes ~ x", "bernoulli"), ("yes | trials(one) ~ x", "binomial")),
        (("y ~ offset(log(n))", "poisson"), ("y | trials(n) ~ 1", "binomial")),
        (("amount ~ x", "gamma"), ("amount ~ x", "lognormal")),
    ],
)
def test_the_same_observations_compare_across_families(one, other):
    assert sum(each.weight for each in compare({"a": loo(*one), "b": loo(*other)}).data) == pytest.approx(1)


def test_cross_validations_compare_only_with_the_same_folds():
    assert compare({"a": scored(BASE, folds="1"), "b": scored(BASE - 1, folds="1")}).best == "a"
    for folds in ("2", None):
        with pytest.raises(InputError, match="folds"):
            compare({"a": scored(BASE, folds="1"), "b": scored(BASE, folds=folds)})


def test_one_job_or_a_job_without_loo_is_refused():
    with pytest.raises(InputError, match="at least two"):
        compare({"a": scored(BASE)})
    with pytest.raises(InputError, match="b has no leave-one-out"):
        compare({"a": scored(BASE), "b": Result({})})


@pytest.mark.parametrize("seed", range(40))
def test_no_other_mixture_predicts_better(seed):
    rng = np.random.default_rng(seed)
    models, rows, scale = rng.integers(2, 12), rng.integers(3, 400), 10 ** rng.uniform(-2, 3)
    elpd = scale * (rng.normal(size=(models, rows)) + rng.normal(size=(models, 1)))
    frequencies = rng.integers(1, 5, rows).astype(float)
    weights = stacking_weights(elpd, frequencies)
    density = np.exp(elpd - elpd.max(axis=0))
    # The score is concave, so its largest slope bounds what any other mixture could gain.
    assert np.average(density / (weights @ density), axis=1, weights=frequencies).max() < 1 + 1e-6
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


def test_weights_follow_the_data_near_minus_800_a_row():
    elpd = np.random.default_rng(0).normal(size=(2, 300)) + np.array([[0.3], [0]])
    first = minimize(lambda w: -np.log(np.r_[w, 1 - w] @ np.exp(elpd)).sum(), 0.5, bounds=[(0, 1)]).x[0]
    assert 0.6 < first < 0.95
    assert stacking_weights(elpd - 800, np.ones(300)) == pytest.approx([first, 1 - first], abs=1e-4)


def test_identical_models_share_their_weight():
    elpd = np.random.default_rng(0).normal(size=50)
    weights = stacking_weights(np.stack([elpd, elpd, elpd - 1]), np.ones(50))
    assert weights == pytest.approx([0.5, 0.5, 0], abs=1e-3)

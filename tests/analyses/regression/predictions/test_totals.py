import numpy as np
import polars as pl
import pytest

from tests.analyses.regression.invented import invent, of_family, table

# More rows than one chunk holds, so that groups straddle chunks.
ROWS = table(150, seed=3)


def expected_counts(fit):
    effects = fit.draws.of([f"r_g[{label},Intercept]" for label in ROWS["g"]])
    eta = fit["b_Intercept"] + np.outer(ROWS["x"], fit["b_x"]) + effects
    return np.exp(eta) * ROWS["t"].to_numpy()[:, None]


def figures(prediction):
    return [prediction.mean, prediction.lower, prediction.upper]


def of_draws(draws):
    return pytest.approx([draws.mean(), *np.quantile(draws, [0.025, 0.975])])


@pytest.mark.parametrize("by", [[], ["f"], ["g", "f"], ["x"]])
def test_a_total_has_the_interval_of_the_summed_draws(by):
    fit = of_family("poisson")
    counts, totals = expected_counts(fit), fit.predict(ROWS, aggregate="sum", by=by)
    if by:
        assert [total.by for total in totals] == ROWS[by].unique().sort(by).to_dicts()
    for total in totals:
        members = np.array([(total.by or {}).items() <= row.items() for row in ROWS.to_dicts()])
        assert (figures(total), total.rows) == (of_draws(counts[members].sum(axis=0)), members.sum())


def test_the_sum_of_rates_is_pooled_and_their_mean_is_plain():
    fit = of_family("poisson")
    counts, exposure = expected_counts(fit), ROWS["t"].to_numpy()
    [pooled] = fit.predict(ROWS, type="rate", aggregate="sum")
    [plain] = fit.predict(ROWS.drop("t"), type="rate", aggregate="mean")
    assert figures(pooled) == of_draws(counts.sum(axis=0) / exposure.sum())
    assert figures(plain) == of_draws((counts / exposure[:, None]).mean(axis=0))


def test_a_total_of_outcomes_adds_independent_chance():
    fit = invent("y ~ 1", "poisson", fixed={"b_Intercept": 0})
    [total] = fit.predict(ROWS, type="outcome", aggregate="sum")
    assert (total.mean, total.sd) == (pytest.approx(150, abs=1), pytest.approx(np.sqrt(150), rel=0.05))


@pytest.mark.parametrize("type", ["mean", "outcome"])
@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_weighted_rows_total_as_the_expanded_table_does(type, aggregate):
    fit = invent("y | weights(w) ~ x", "poisson")
    expanded = ROWS[np.repeat(np.arange(150), ROWS["w"])].drop("w")
    weighted = fit.answer(ROWS, type=type, aggregate=aggregate, by="f")
    assert "weighted_totals" in [finding.code for finding in weighted.findings]
    for ours, theirs in zip(
        weighted.data, fit.predict(expanded, type=type, aggregate=aggregate, by="f"), strict=True
    ):
        assert figures(ours) == pytest.approx(figures(theirs))


def test_missing_values_of_by_are_a_group_of_their_own():
    rows = pl.DataFrame({"^.*$": [None, "b", "a", None]})
    totals = invent("y ~ 1", "poisson").predict(rows, aggregate="sum", by="^.*$")
    assert [(total.by["^.*$"], total.rows) for total in totals] == [("a", 1), ("b", 1), (None, 2)]

"""A fit too large for memory is read in parts. The parts are made tiny here, and must change no figure."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import rankdata

from riskfit.analyses.regression import distributions
from riskfit.analyses.regression.groups import average_level, ranks
from riskfit.analyses.regression.sample import few_of
from riskfit.draws import Draws
from riskfit.listing import as_columns
from riskfit.model.matrices import select_rows
from tests.analyses.regression.asking import ask, effect
from tests.analyses.regression.invented import invent, table

SITES, DRAWS = 120, 4000
DATA = table(360).with_columns(site=np.random.default_rng(0).permutation(360) % SITES)


@pytest.fixture(scope="module")
def fit():
    return invent("y | trials(n) ~ x + (1 | site) + (1 | g)", "binomial", DATA)


def in_parts(monkeypatch):
    monkeypatch.setattr(distributions, "_WINDOW_CELLS", 20 * DRAWS)
    monkeypatch.setattr(ranks, "_CELLS_AT_ONCE", 25 * DRAWS)
    monkeypatch.setattr(average_level, "_CELLS_AT_ONCE", 17 * DRAWS)
    monkeypatch.setattr(ranks, "_MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(ranks, "_PANEL_CELLS", 700 * SITES)


def test_rows_in_reading_order_read_few_effects_at_a_time_and_each_about_once(fit, monkeypatch):
    in_parts(monkeypatch)
    matrices, asked = fit.built.observations.matrices, []

    def read(names):
        asked.append(len(names))
        return fit.draws.of(names)

    order = distributions.reading_order(matrices, np.arange(DATA.height))
    rows = distributions.distributions(fit.built.design.layout, select_rows(matrices, order), read, DRAWS)
    eta = np.concatenate([rows.at(slice(start, start + 3)).eta for start in range(0, DATA.height, 3)])
    by_hand = [
        fit["b_Intercept"] + x * fit["b_x"] + fit[f"r_site[{site},Intercept]"] + fit[f"r_g[{g},Intercept]"]
        for x, site, g in DATA[order].select("x", "site", "g").rows()
    ]
    assert np.allclose(eta, by_hand, rtol=0, atol=1e-12)
    assert max(asked) <= 20
    assert sum(asked) < 1.5 * SITES


def test_every_answer_is_the_same_in_parts(fit, monkeypatch):
    def answers():
        levels = as_columns(ask("groups", fit, DATA, group="site").levels.frame).drop("level", "outlier")
        totals = fit.means(DATA, aggregate="sum", by=["f"])
        changed = effect(fit, "x", 0, 1, DATA, by=["f"]).data
        return [
            *levels.to_numpy().ravel(),
            *fit.means(DATA),
            *totals,
            *(each.difference.sd for each in changed),
        ]

    whole = answers()
    in_parts(monkeypatch)
    assert answers() == pytest.approx(whole, rel=1e-6, abs=1e-9)


def test_ranks_are_those_of_each_draw_with_ties_averaged():
    rng = np.random.default_rng(1)
    scores = rng.choice([-np.inf, -2.5, -0.0, 0.0, 1e-30, 7, np.inf, *rng.normal(size=40)], (50, 30))
    scores[0] = 7
    ranks.rank_in_place(found := scores.T.astype(np.float32, order="C"))
    assert np.array_equal(found.T, rankdata(-scores, axis=1))


@pytest.mark.parametrize("bytes_in_memory", [0, 2**26])
def test_counting_gives_a_few_levels_the_ranks_that_sorting_does(bytes_in_memory, monkeypatch):
    monkeypatch.setattr(ranks, "_MOST_BYTES_IN_MEMORY", bytes_in_memory)
    monkeypatch.setattr(ranks, "_PANEL_CELLS", 9000)
    rng = np.random.default_rng(2)
    scores = rng.choice([-np.inf, -0.0, 0.0, np.nan, np.inf, *rng.normal(size=90)], (201, 131))
    few, blocks = np.array([0, 7, 64, 200]), [slice(0, 70), slice(70, 201)]
    with ranks.scoreboard(*scores.shape) as board:
        board.write(slice(0, 201), scores)
        found = ranks.ranks_of_few(board, blocks, few)
        board.rank()
        assert np.array_equal(found, board.read(slice(0, 201))[few])


def test_a_score_that_is_no_number_ranks_last():
    scores = np.array([[np.nan], [-np.inf], [-np.nan], [3]], np.float32)
    ranks.rank_in_place(scores)
    assert scores.ravel().tolist() == [3.5, 2, 3.5, 1]


def test_levels_of_measurements_far_from_zero_keep_their_ranks():
    data = table().with_columns(amount=pl.col("amount") + 1e9)
    fit = invent("amount ~ 1 + (1 | g)", "gaussian", data, {"b_Intercept": 1e9})
    levels = ask("groups", fit, data, group="g").data
    expected = rankdata([-fit[f"r_g[{each.level},Intercept]"] for each in levels], axis=0)
    assert [each.rank.mean for each in levels] == pytest.approx(expected.mean(axis=1), abs=1e-3)


def test_a_few_draws_include_those_held_in_single_precision(fit):
    names, values = fit.draws.names, fit.draws.values
    draws = Draws(names, values[:4], values[4:].astype(np.float32))
    assert few_of(draws, 8)(names) == pytest.approx(fit.draws.of(names)[:, ::500], rel=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("is_in_parts", [False, True])
def test_a_yes_or_no_has_the_average_of_its_chances(link, is_in_parts, monkeypatch):
    fit = invent("yes ~ x + offset(3 * x) + (1 + x | site) + (1 | g)", "bernoulli", DATA, link=link)
    chances = fit.means(DATA)
    if is_in_parts:
        in_parts(monkeypatch)
    assert fit.means(DATA, type="outcome") == pytest.approx(chances, rel=1e-10)

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from riskfit.draws import Draws
from riskfit.posterior.convergence import Convergence, convergence


def figures(values, threads=1):
    return convergence(Draws(tuple(map(str, range(len(values)))), values), threads)


def awkward_chains(chains, length):
    rng = np.random.default_rng(length)
    shape = (chains, length)
    repeated = rng.normal(size=shape)
    for draw in range(1, length):
        repeated[:, draw] = np.where(rng.random(chains) < 0.3, repeated[:, draw - 1], repeated[:, draw])
    return np.stack(
        [
            *(lfilter([1], [1, -memory], rng.normal(size=shape)) for memory in (-0.7, 0, 0.5, 0.95, 0.999)),
            rng.standard_cauchy(shape),
            rng.normal(size=shape) + np.arange(chains)[:, None],
            rng.normal(size=shape) * (1 + 3 * np.arange(chains)[:, None]),
            rng.normal(1e9, 1, shape),
            rng.normal(0, 1e-9, shape),
            rng.poisson(2, shape),
            rng.random(shape) < 0.3,
            repeated,
        ]
    )


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 101), (3, 250), (4, 102)])
def test_every_figure_agrees_with_arviz(chains, length):
    values = awkward_chains(chains, length)
    ours = figures(values)
    assert ours.rhat == pytest.approx(array_stats.rhat(values), rel=1e-5)
    assert ours.ess_bulk == pytest.approx(array_stats.ess(values, method="bulk"), rel=1e-3)
    assert ours.ess_tail == pytest.approx(array_stats.ess(values, method="tail", prob=(0.05, 0.95)), rel=1e-3)
    assert ours.mcse_mean == pytest.approx(array_stats.mcse(values, method="mean"), rel=1e-3, abs=0)


def test_threads_and_neighbours_change_nothing():
    values = np.random.default_rng(0).normal(size=(100, 4, 1000))
    together = figures(values, threads=3)
    assert np.array_equal(together.ess_bulk, figures(values).ess_bulk)
    assert together.rhat[77] == pytest.approx(figures(values[77:78]).rhat[0])


def test_a_constant_is_left_out_of_the_extremes():
    values = np.random.default_rng(0).normal(size=(2, 4, 1000))
    values[0] = 0.1
    found = figures(values)
    assert np.isnan(found.rhat[0])
    assert found.mcse_mean[0] == 0
    assert (found.max_rhat, found.min_ess_bulk) == (found.rhat[1], found.ess_bulk[1])
    assert found.meets_targets()
    assert not found.meets_targets(divergences=1)
    assert found.is_usable(0.01)
    assert not found.is_usable(0.011)


def test_chains_stuck_at_different_values_are_unusable():
    assert not figures(np.arange(4.0)[None, :, None] + np.zeros(1000)).is_usable()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_draw_that_is_not_finite_is_unusable(bad):
    values = np.random.default_rng(0).normal(size=(2, 4, 1000))
    values[1, 2, 3] = bad
    assert not figures(values).is_usable()


def test_single_precision_gives_the_same_figures():
    values = awkward_chains(4, 1000)[:8].astype(np.float32)
    doubles = figures(values.astype(float))
    singles = convergence(Draws(tuple("abcdefgh"), np.empty((0, 4, 1000)), values))
    for name in ("rhat", "ess_bulk", "ess_tail", "mcse_mean"):
        assert getattr(singles, name) == pytest.approx(getattr(doubles, name), rel=1e-4)


def test_chance_among_many_effects_is_no_miss_but_one_stuck_effect_is():
    rng = np.random.default_rng(1)
    values = lfilter([1], [1, -0.55], rng.normal(size=(2000, 4, 1000)))
    draws, classes = Draws(tuple(map(str, range(2000))), values), ["r"] * 2000
    found = convergence(draws, classes=classes)
    assert found.max_rhat > 1.01
    assert found.meets_targets()
    classes[found.rhat.argmax()] = "sd"
    assert not replace(found, classes=classes).meets_targets()
    values[7, 0] += 0.6
    assert np.flatnonzero(convergence(draws, classes=["r"] * 2000).high_rhat).tolist().count(7)


def test_a_class_whose_effects_all_mix_slowly_misses_the_target():
    rhat = np.where(np.arange(10_000) < 200, 1.011, 1.004)
    assert not Convergence(rhat, *np.full((3, 10_000), 500.0), ["r"] * 10_000).meets_targets()


def test_skimming_the_effects_still_catches_a_stuck_one():
    values = np.random.default_rng(2).normal(size=(100, 4, 1000))
    draws, classes = (
        Draws(tuple(map(str, range(100))), values[:2], values[2:].astype(np.float32)),
        ["r"] * 100,
    )
    assert convergence(draws, classes=classes, skims_effects=True).with_constants_stuck().meets_targets()
    draws.singles[5, 0] += 0.6
    assert np.flatnonzero(convergence(draws, classes=classes, skims_effects=True).high_rhat).tolist() == [7]

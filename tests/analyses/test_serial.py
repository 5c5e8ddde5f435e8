"""The banded algebra of a wandering level, against dense covariance matrices."""

import numpy as np
import pytest

from riskfit.analyses.serial import NoisyWander, carry_on

TIMES = np.array([0, 1, 2, 4, 5, 9.0])
WEIGHTS = np.array([3, 50, 0.2, 9, 1, 4])


def covariance(times, sd, memory):
    return sd**2 * np.exp(-np.abs(times[:, None] - times) / memory)


@pytest.mark.parametrize(("sd", "memory"), [(0, 1), (0.5, 0.01), (0.7, 3), (4, 500)])
def test_solves_and_determinants_are_those_of_the_dense_matrix(sd, memory):
    dense, values = covariance(TIMES, sd, memory) + np.diag(1 / WEIGHTS), np.sin(TIMES)
    banded = NoisyWander(TIMES, np.array([1, sd]), np.array([2, memory]), np.tile(WEIGHTS, (2, 1)))
    assert WEIGHTS * banded.noise(np.tile(values, (2, 1)))[1] == pytest.approx(np.linalg.solve(dense, values))
    assert banded.log_determinant[1] == pytest.approx(np.linalg.slogdet(dense * WEIGHTS)[1], abs=1e-9)
    steps = np.tri(6)
    assert banded.step_information()[1] == pytest.approx(np.diag(steps @ np.linalg.solve(dense, steps.T)))


def test_drawn_levels_have_the_conditional_mean_and_covariance():
    prior, values = covariance(TIMES, 0.7, 3), np.sin(TIMES)
    gain = prior @ np.linalg.inv(prior + np.diag(1 / WEIGHTS))
    banded = NoisyWander(TIMES, np.array([0.7]), np.array([3.0]), WEIGHTS[None])
    drawn = banded.draw_levels(np.tile(values, (40_000, 1, 1)), np.random.default_rng(0))[:, 0]
    assert drawn.mean(axis=0) == pytest.approx(gain @ values, abs=0.01)
    assert np.cov(drawn.T) == pytest.approx(prior - gain @ prior, abs=0.01)


def test_levels_carried_to_other_times_have_the_conditional_mean_and_covariance():
    wanted, values, count = np.array([-3, -1, 6, 7.5, 10, 14]), np.sin(TIMES), 40_000
    joint = covariance(np.append(TIMES, wanted), 0.7, 3)
    gain = joint[6:, :6] @ np.linalg.inv(joint[:6, :6])
    laws = np.full(count, 0.7), np.full(count, 3.0)
    drawn = carry_on(TIMES, np.tile(values[:, None], count), wanted, *laws, np.random.default_rng(0))
    assert drawn.mean(axis=1) == pytest.approx(gain @ values, abs=0.015)
    assert np.cov(drawn) == pytest.approx(joint[6:, 6:] - gain @ joint[:6, 6:], abs=0.015)

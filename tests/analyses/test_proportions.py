import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from riskfit.analyses.proportions.posterior import ProportionQuestion, proportion

FLAT = "beta(1, 1)"


def ask(**question):
    return proportion(ProportionQuestion(**question))


@pytest.mark.parametrize("prior", ["beta(3, 17)", " Beta(3,17)", {"alpha": 3, "beta": 17}])
def test_one_arm_has_the_conjugate_posterior(prior):
    answer, exact = ask(events=14, trials=60, prior=prior, threshold=0.25), stats.beta(17, 63)
    assert (answer.alpha, answer.beta) == (17, 63)
    expected = [exact.mean(), exact.std(), exact.median(), *exact.interval(0.95)]
    assert list(answer.estimate.model_dump().values()) == pytest.approx(expected)
    assert answer.p_above_threshold == pytest.approx(exact.sf(0.25))


def test_the_highest_density_interval_has_equal_density_at_its_ends():
    found, exact = ask(events=2, trials=30, interval="hdi", level=0.9).estimate, stats.beta(3, 29)
    assert exact.cdf(found.upper) - exact.cdf(found.lower) == pytest.approx(0.9)
    assert exact.pdf(found.lower) == pytest.approx(exact.pdf(found.upper), rel=1e-4)
    assert ask(events=0, trials=30, interval="hdi").estimate.lower == 0


@pytest.mark.parametrize(("events", "trials", "other_events"), [(14, 60, 25), (0, 40, 3), (3, 10**7, 9)])
def test_two_arms_with_stated_priors_agree_with_quadrature(events, trials, other_events):
    threshold = {"direction": "below", "value": 0.8, "scale": "ratio"}
    versus = {"events": other_events, "trials": trials}
    effects = ask(events=events, trials=trials, prior=FLAT, versus=versus, threshold=threshold).effects
    arm, other = (stats.beta(1 + count, 1 + trials - count) for count in (events, other_events))

    def chance_below(limit):
        return integrate.quad(lambda share: arm.cdf(limit(other.ppf(share))), 0, 1, epsabs=1e-5)[0]

    odds = effects.odds_ratio.upper
    assert effects.p_threshold == pytest.approx(chance_below(lambda p: 0.8 * p), abs=3e-4)
    assert effects.p_increase == pytest.approx(1 - chance_below(lambda p: p), abs=3e-4)
    assert chance_below(lambda p: p + effects.difference.lower) == pytest.approx(0.025, abs=3e-4)
    assert chance_below(lambda p: odds * p / (1 - p + odds * p)) == pytest.approx(0.975, abs=3e-4)


def test_the_ratios_have_their_exact_moments():
    effects = ask(events=14, trials=60, prior=FLAT, versus={"events": 5, "trials": 50}).effects
    arm, other = stats.beta(15, 47), stats.beta(6, 46)
    for found, scale in ((effects.ratio, lambda p: p), (effects.odds_ratio, lambda p: p / (1 - p))):
        mean, square = (
            arm.expect(lambda p, n=n, f=scale: f(p) ** n) * other.expect(lambda p, n=n, f=scale: f(p) ** -n)
            for n in (1, 2)
        )
        assert (found.mean, found.sd) == pytest.approx((mean, (square - mean**2) ** 0.5))


def test_a_ratio_to_an_arm_without_events_has_no_mean():
    ratio = ask(events=4, trials=50, versus={"events": 0, "trials": 50}).effects.ratio
    assert (ratio.mean, ratio.sd) == (None, None)
    assert ratio.lower < ratio.median < ratio.upper


def test_the_second_arm_shares_the_prior_unless_it_has_its_own():
    arms = {"events": 1, "trials": 10, "prior": "beta(3, 17)"}
    assert ask(**arms, versus={"events": 2, "trials": 10}).versus.alpha == 5
    assert ask(**arms, versus={"events": 2, "trials": 10, "prior": "beta(1, 1)"}).versus.alpha == 3


@pytest.mark.parametrize("trials", [10**8, 10**9, 10**12])
def test_999_events_in_very_many_trials_have_the_poisson_limits(trials):
    answer, exact = (
        ask(events=999, trials=trials, prior=FLAT, versus={"events": 999, "trials": trials}),
        stats.gamma(1000),
    )
    found = [
        trials * value for value in (answer.estimate.lower, answer.estimate.median, answer.estimate.upper)
    ]
    assert found == pytest.approx(exact.ppf([0.025, 0.5, 0.975]), rel=1e-5)
    assert answer.effects.ratio.upper == pytest.approx(stats.f(2000, 2000).ppf(0.975), rel=1e-3)


def test_equal_arms_are_level_even_where_their_risks_round_to_one():
    arm = {"events": 10, "trials": 10}
    assert ask(**arm, prior="beta(0.01, 0.01)", versus=arm).effects.p_increase == pytest.approx(
        0.5, abs=0.002
    )


def compare(events, trials, other_events, other_trials, **question):
    return ask(
        events=events, trials=trials, versus={"events": other_events, "trials": other_trials}, **question
    )


@pytest.mark.parametrize(
    "counts", [(14, 60, 22, 60), (0, 50, 10, 100_000), (9, 40, 4, 5000), (10, 10, 0, 10), (0, 30, 0, 900)]
)
def test_a_shared_baseline_agrees_with_stratified_sampling_over_both_log_odds(counts):
    events, trials, other_events, other_trials = counts
    steps = (np.indices((1000, 1000)) + np.random.default_rng(0).random((2, 1000, 1000))) * 0.009 - 4.5
    first, second = 2 * np.sinh(steps) - 3
    baseline = np.average([first, second], axis=0, weights=[trials + 1, other_trials + 1])
    risk, other = expit(first), expit(second)
    mass = np.cosh(steps).prod(axis=0) * stats.logistic.pdf(baseline)
    mass *= stats.t.pdf(first - second, 3, scale=2.5) * risk**events * expit(-first) ** (trials - events)
    mass *= other**other_events * expit(-second) ** (other_trials - other_events)
    mass /= mass.sum()
    answer = compare(*counts)
    effects = answer.effects
    for found, values in [
        (effects.ratio, risk / other),
        (effects.odds_ratio, np.exp(first - second)),
        (effects.difference, risk - other),
        (answer.estimate, risk),
        (answer.versus.estimate, other),
    ]:
        assert mass[values < found.lower].sum() == pytest.approx(0.025, abs=0.001)
        assert mass[values < found.upper].sum() == pytest.approx(0.975, abs=0.001)
        assert mass[values < found.median].sum() == pytest.approx(0.5, abs=0.006)
        if found.sd is not None:
            mean = np.sum(mass * values)
            assert (found.mean, found.sd) == pytest.approx(
                (mean, np.sum(mass * (values - mean) ** 2) ** 0.5), rel=0.03
            )


@pytest.mark.parametrize("prior", [None, "beta(1, 9999)"])
def test_a_small_arm_without_events_shows_no_harm(prior):
    effects = ask(events=0, trials=50, versus={"events": 10, "trials": 100_000, "prior": prior}).effects
    assert effects.ratio.lower < 0.1 < effects.ratio.median < 1 < 10 < effects.ratio.upper
    assert 0.4 < effects.p_increase < 0.5


@pytest.mark.parametrize(
    "counts",
    [(0, 50, 10, 100_000), (7, 20, 3, 90), (0, 0, 0, 0), (0, 10**12, 5, 5), (10**11, 10**12, 3, 10**12)],
)
def test_swapping_the_arms_inverts_the_effect(counts):
    one, other = compare(*counts).effects, compare(*counts[2:], *counts[:2]).effects
    assert one.p_increase == pytest.approx(1 - other.p_increase, abs=1e-4)
    assert one.ratio.median * other.ratio.median == pytest.approx(1, abs=0.005)
    assert one.ratio.lower * other.ratio.upper == pytest.approx(1, abs=0.02)


def test_with_very_many_events_the_prior_has_no_say():
    ratio = compare(2 * 10**11, 10**12, 10**11, 10**12).effects.ratio
    error = 2 * np.sqrt(0.8 / 2e11 + 0.9 / 1e11)
    assert (ratio.lower, ratio.upper) == pytest.approx(stats.norm(2, error).interval(0.95), abs=0.02 * error)


@pytest.mark.parametrize(("trials", "risk", "other_risk"), [(400, 0.1, 0.025), (100, 0.1, 1e-4)])
def test_large_effects_are_found_and_covered(trials, risk, other_risk):
    rng = np.random.default_rng(0)
    ratios = [
        compare(
            int(rng.binomial(trials, risk)), trials, int(rng.binomial(10**5, other_risk)), 10**5
        ).effects.ratio
        for _ in range(30)
    ]
    assert sum(1 < ratio.lower < risk / other_risk < ratio.upper for ratio in ratios) >= 26


def test_arms_of_billions_have_the_normal_difference():
    arms = {"events": 2 * 10**11, "trials": 10**12, "versus": {"events": 2 * 10**11, "trials": 10**12}}
    found = proportion(ProportionQuestion(**arms, prior="beta(1, 1)")).effects.difference
    assert found.upper == pytest.approx(1.96 * (2 * 0.16e-12) ** 0.5, rel=0.005)

"""The posterior of a proportion, and the effects between two."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import betainc, betaincc, expit, log_expit, logit, ndtr, ndtri, stdtrit

from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError
from riskfit.model.families.special import beta_quantile
from riskfit.posterior.contrasts import Contrast, EffectThreshold, contrast
from riskfit.posterior.estimates import Estimate, Interval, estimate
from riskfit.records import Record, Request, finite

MAX_TRIALS = 10**12
# Neighbouring Fibonacci numbers make the most even lattice on the unit square.
_POINTS, _STRIDE = 28_657, 17_711
_NEARLY_NORMAL = 100_000  # the smaller shape of a Beta
# The Student t prior of the log odds ratio. Its heavy tails give way to a large effect that the data show.
_DEGREES, _SCALE = 3, 2.5
# The quadrature's nodes, and how far below its peak a log density is followed.
_CONTRASTS, _BASELINES, _DEPTH = 501, 201, 18


Count = Annotated[int, Field(ge=0, le=MAX_TRIALS)]
Shape = Annotated[float, Field(ge=0.01, le=MAX_TRIALS)]


class BetaPrior(Request):
    """As if `alpha` events and `beta` other trials had been seen already. Also written `"beta(3, 17)"`."""

    alpha: Shape = Field(description="As if this many events had been seen.")
    beta: Shape = Field(description="As if this many trials without the event had been seen.")

    @model_validator(mode="before")
    @classmethod
    def _read_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if found := re.fullmatch(r"beta\(([^,]+),([^,]+)\)", "".join(given.lower().split())):
            return {"alpha": found[1], "beta": found[2]}
        raise ValueError('Write the prior as "beta(3, 17)" or as {"alpha": 3, "beta": 17}')


UNIFORM = BetaPrior(alpha=1, beta=1)


class Arm(Request):
    events: Count = Field(description="How many of the trials had the event.")
    trials: Count = Field(description="How many could have had it.")
    prior: BetaPrior | None = Field(
        None, description="By default beta(1, 1) for one arm alone. Two arms share a baseline by default."
    )

    @model_validator(mode="after")
    def _events_fit(self) -> Self:
        if self.events > self.trials:
            raise ValueError(f"events ({self.events}) cannot be more than trials ({self.trials})")
        return self


class ProportionThreshold(Request):
    direction: Literal["above", "below"] = Field(
        "above", description="The side of `value` whose probability is wanted."
    )
    value: float = Field(description="On the given `scale`.")
    scale: Literal["proportion", "difference", "ratio", "odds_ratio"] | None = Field(
        None, description="By default `difference` with `versus`, and `proportion` without."
    )


class ProportionQuestion(Arm, Interval):
    threshold: float | ProportionThreshold | None = Field(None, description="A plain number is a proportion.")
    versus: Arm | None = Field(None, description="The arm to compare with, such as the controls.")


class BetaPosterior(Record):
    """`prior`, `alpha` and `beta` are null where the arm shares a baseline, since it is then no Beta."""

    prior: BetaPrior | None = Field(None, description="The prior that was used.")
    alpha: float | None = Field(None, description="The posterior's first shape: the prior's plus the events.")
    beta: float | None = Field(
        None, description="The posterior's second shape: the prior's plus the other trials."
    )
    estimate: Estimate = Field(description="Of the proportion.")
    p_above_threshold: float | None = Field(
        description="That the proportion is above `threshold`, if one was set on it."
    )
    p_below_threshold: float | None = Field(
        description="That the proportion is below `threshold`, if one was set on it."
    )


class Proportion(BetaPosterior):
    versus: BetaPosterior | None = Field(description="The second arm, if there is one.")
    effects: Contrast | None = Field(description="The first arm against `versus`.")


def exact_limits(quantile: Callable[[Floats], Floats], interval: Interval) -> Floats:
    """Returns the interval of a distribution, from its quantile function."""
    outside = 1 - interval.level
    if interval.interval == "eti":
        return quantile(np.array([outside / 2, 1 - outside / 2]))
    least, most = 0.0, outside
    for _ in range(8):  # each pass closes in tenfold on the lower tail that gives the narrowest interval
        tails = np.linspace(least, most, 21)
        limits = quantile(np.stack([tails, np.minimum(tails + interval.level, 1)]))
        best = int(np.argmin(limits[1] - limits[0]))
        least, most = tails[max(best - 1, 0)], tails[min(best + 1, 20)]
    return limits[:, best]


# Each of these gives a mean, and the variance over the squared mean.
def _risk_moments(alpha: float, beta: float) -> tuple[float, float]:
    return alpha / (alpha + beta), beta / alpha / (alpha + beta + 1)


def _inverse_risk_moments(alpha: float, beta: float) -> tuple[float, float]:
    mean = (alpha + beta - 1) / (alpha - 1) if alpha > 1 else np.inf
    return mean, beta / (alpha + beta - 1) / (alpha - 2) if alpha > 2 else np.inf


def _odds_moments(alpha: float, beta: float) -> tuple[float, float]:
    mean = alpha / (beta - 1) if beta > 1 else np.inf
    return mean, (alpha + beta - 1) / alpha / (beta - 2) if beta > 2 else np.inf


def beta_estimate(alpha: float, beta: float, interval: Interval) -> Estimate:
    mean, spread = _risk_moments(alpha, beta)
    lower, upper = exact_limits(lambda shares: beta_quantile(alpha, beta, shares), interval)
    median = float(beta_quantile(alpha, beta, np.array(0.5)))
    return Estimate(mean=mean, sd=mean * np.sqrt(spread), median=median, lower=lower, upper=upper)


def _shapes(arm: Arm, prior: BetaPrior) -> tuple[float, float]:
    return prior.alpha + arm.events, prior.beta + (arm.trials - arm.events)


def _beta_posterior(arm: Arm, prior: BetaPrior, cut: float | None, interval: Interval) -> BetaPosterior:
    alpha, beta = _shapes(arm, prior)
    return BetaPosterior(
        prior=prior,
        alpha=alpha,
        beta=beta,
        estimate=beta_estimate(alpha, beta, interval),
        p_above_threshold=None if cut is None else betaincc(alpha, beta, cut),
        p_below_threshold=None if cut is None else betainc(alpha, beta, cut),
    )


def _lattice() -> tuple[Floats, Floats]:
    """Returns points that cover the unit square evenly.

    They stand in for draws, with no random error and no seed.
    """
    steps = np.arange(_POINTS)
    return (steps + 0.5) / _POINTS, (steps * _STRIDE % _POINTS + 0.5) / _POINTS


def _lattice_quantiles(alpha: float, beta: float, shares: Floats) -> Floats:
    if min(alpha, beta) < _NEARLY_NORMAL:
        return beta_quantile(alpha, beta, shares)
    # Each exact quantile is slow here, and they lie so nearly on a line in normal scores that a few will do.
    scores = np.linspace(-5, 5, 201)
    return np.interp(ndtri(shares), scores, beta_quantile(alpha, beta, ndtr(scores)))


def _with_moments(effects: Contrast, **moments: tuple[float, float]) -> Contrast:
    """Sets the mean and SD of each ratio. With few events they are infinite, which no lattice would show."""
    update = {}
    for scale, figures in moments.items():
        mean, sd = map(finite, figures)
        update[scale] = getattr(effects, scale).model_copy(update={"mean": mean, "sd": sd})
    return effects.model_copy(update=update)


def _product_moments(*factors: tuple[float, float]) -> tuple[float, float]:
    """Returns the mean and SD of a product of independent factors."""
    mean = float(np.prod([mean for mean, _ in factors]))
    return mean, mean * float(np.sqrt(np.expm1(sum(np.log1p(spread) for _, spread in factors))))


def _independent_effects(
    first: tuple[float, float],
    second: tuple[float, float],
    threshold: EffectThreshold | None,
    interval: Interval,
) -> Contrast:
    """Returns the effects between two Beta posteriors, each given by its shapes."""
    across, up = _lattice()
    changed, baseline = _lattice_quantiles(*first, across), _lattice_quantiles(*second, up)
    effects = contrast(baseline, changed, "risk", threshold, interval)
    # Under a very weak prior both risks can round to 1. So near it, the tails' powers say which is higher.
    tied = np.mean((changed == baseline) & (changed > 1 - 1e-12)) * second[1] / (first[1] + second[1])
    return _with_moments(
        effects.model_copy(update={"p_increase": effects.p_increase + tied}),
        ratio=_product_moments(_risk_moments(*first), _inverse_risk_moments(*second)),
        odds_ratio=_product_moments(_odds_moments(*first), _odds_moments(*second[::-1])),
    )


def _bisect(is_short: Callable[[Floats], Bools], start: Floats, step: Floats | float) -> Floats:
    """Finds, for each element, the point between `start` and `start + step` where `is_short` turns false."""
    for _ in range(34):
        step = step / 2
        start = start + step * is_short(start + step)
    return start


def _cumulative(density: Floats) -> Floats:
    """Integrates a density along a last axis of evenly spaced nodes, by the trapezoid rule."""
    areas = np.cumsum(density, axis=-1) - (density + density[..., :1]) / 2
    return areas / areas[..., -1:]


@dataclass(frozen=True)
class _Grid:
    """The joint posterior of the log odds ratio and the baseline, at the nodes of a quadrature."""

    contrasts: Floats
    baselines: Floats  # contrasts × nodes
    conditional: Floats  # the density at `baselines`, summing to 1 for each contrast
    marginal: Floats  # the probability of each contrast

    def quantiles(self, across: Floats, up: Floats) -> tuple[Floats, Floats]:
        """Returns the contrast's quantiles at `across`, and given each, the baseline's at `up`."""
        rows = np.arange(_CONTRASTS)
        places = np.interp(across, _cumulative(self.marginal), rows)
        # Adding its number to each row lays the distribution functions end to end, for one search of all.
        stacked = (rows[:, None] + _cumulative(self.conditional)).ravel()
        below, above = (
            np.interp(row + up, stacked, self.baselines.ravel())
            for row in (np.floor(places), np.ceil(places))
        )
        return np.interp(places, rows, self.contrasts), below + places % 1 * (above - below)

    def moments(self, logs: Floats, events: float) -> tuple[float, float]:
        """Returns a ratio's mean and SD from its logs. A moment needs more `events` than its order."""
        weights, values = self.marginal[:, None] * self.conditional, np.exp(np.minimum(logs, 300))
        mean = np.sum(weights * values)
        sd = np.sqrt(np.sum(weights * (values - mean) ** 2))
        return mean if events > 1 else np.inf, sd if events > 2 else np.inf


@dataclass(frozen=True)
class _SharedBaseline:
    """Two binomial arms whose log odds differ by a contrast, and have the baseline as their weighted mean."""

    first: Arm
    second: Arm
    weight: float  # of the first arm in the baseline
    prior: BetaPrior  # of the baseline, as a risk

    @classmethod
    def of(cls, arm: Arm, versus: Arm) -> Self:
        # Weighting by trials keeps the baseline's prior from pulling on a small arm, and so on the contrast.
        weight = 0 if versus.prior else (arm.trials + 1) / (arm.trials + versus.trials + 2)
        return cls(arm, versus, weight, versus.prior or UNIFORM)

    def log_odds(self, contrasts: Floats, baselines: Floats) -> tuple[Floats, Floats]:
        return baselines + (1 - self.weight) * contrasts, baselines - self.weight * contrasts

    def _binomials(self, contrasts: Floats, baselines: Floats) -> list[tuple[float, float, Floats]]:
        """Returns the events, non-events and log odds of each arm, and of the prior likewise."""
        arms = zip((self.first, self.second), self.log_odds(contrasts, baselines), strict=True)
        prior = (self.prior.alpha, self.prior.beta, baselines)
        return [prior, *((arm.events, arm.trials - arm.events, odds) for arm, odds in arms)]

    def _grid(self, centre: float, scale: float) -> _Grid:
        # The nodes are dense near the centre and reach far into the prior's tails.
        steps = np.linspace(-1, 1, _CONTRASTS) * np.arcsinh(min(200 / scale, 100))
        contrasts = centre + scale * np.sinh(steps)[:, None]

        def height(baselines: Floats) -> Floats:
            terms = self._binomials(contrasts, baselines)
            return np.sum([yes * log_expit(odds) + no * log_expit(-odds) for yes, no, odds in terms], axis=0)

        def rises(baselines: Floats) -> Bools:
            terms = self._binomials(contrasts, baselines)
            return np.sum([yes * expit(-odds) - no * expit(odds) for yes, no, odds in terms], axis=0) > 0

        # Given the contrast, the baseline's log density is concave, so bisection finds its peak and its ends.
        mode = _bisect(rises, np.full_like(contrasts, -300), 600)
        peak = height(mode)
        ends = _bisect(lambda baselines: height(baselines) > peak - _DEPTH, mode, np.array([-200, 200]))
        baselines = np.linspace(ends[:, 0], ends[:, 1], _BASELINES, axis=1)
        density = np.exp(height(baselines) - peak)
        totals = density.sum(axis=1)
        prior = (1 + (contrasts[:, 0] / _SCALE) ** 2 / _DEGREES) ** (-(_DEGREES + 1) / 2)
        marginal = prior * np.exp(peak[:, 0] - peak.max()) * totals * np.ptp(ends, axis=1) * np.cosh(steps)
        return _Grid(contrasts[:, 0], baselines, density / totals[:, None], marginal / marginal.sum())

    def posterior(self) -> _Grid:
        """A first grid around the observed log odds ratio shows where to lay the final one."""
        cells = 0.5 + np.array([[arm.events, arm.trials - arm.events] for arm in (self.first, self.second)])
        cells += np.outer([self.weight, 1 - self.weight], [self.prior.alpha, self.prior.beta])
        rough = self._grid(np.log(cells).ravel() @ [1, -1, -1, 1], np.sqrt(np.sum(1 / cells)))
        low, median, high = np.interp([0.25, 0.5, 0.75], _cumulative(rough.marginal), rough.contrasts)
        return self._grid(median, high - low)


def _arm_posterior(risks: Floats, cut: float | None, interval: Interval) -> BetaPosterior:
    return BetaPosterior(
        estimate=estimate(risks, interval),
        p_above_threshold=None if cut is None else float(np.mean(risks > cut)),
        p_below_threshold=None if cut is None else float(np.mean(risks <= cut)),
    )


def _shared_baseline(
    arm: Arm, versus: Arm, cut: float | None, threshold: EffectThreshold | None, interval: Interval
) -> Proportion:
    model = _SharedBaseline.of(arm, versus)
    grid = model.posterior()
    changed, baseline = expit(model.log_odds(*grid.quantiles(*_lattice())))
    contrasts = grid.contrasts[:, None]
    log_changed, log_baseline = map(log_expit, model.log_odds(contrasts, grid.baselines))
    events = versus.events + (versus.prior.alpha if versus.prior else 0)
    effects = _with_moments(
        contrast(baseline, changed, "risk", threshold, interval),
        ratio=grid.moments(log_changed - log_baseline, events),
        odds_ratio=grid.moments(contrasts, min(events, arm.trials - arm.events)),
    )
    second = (
        _beta_posterior(versus, versus.prior, cut, interval)
        if versus.prior
        else _arm_posterior(baseline, cut, interval)
    )
    return Proportion(**dict(_arm_posterior(changed, cut, interval)), versus=second, effects=effects)


def shared_risks(question: ProportionQuestion) -> tuple[Floats, Floats] | None:
    """Returns points of the prior and of the posterior, each arms × points, if the arms share a baseline."""
    if question.prior or not question.versus:
        return None
    model, (across, up) = _SharedBaseline.of(question, question.versus), _lattice()
    prior = (
        _SCALE * stdtrit(_DEGREES, across),
        logit(_lattice_quantiles(model.prior.alpha, model.prior.beta, up)),
    )
    return expit(model.log_odds(*prior)), expit(model.log_odds(*model.posterior().quantiles(across, up)))


def thresholds(question: ProportionQuestion) -> tuple[float | None, EffectThreshold | None]:
    """Returns the threshold either as one on each proportion or as one on the effect."""
    given = question.threshold
    if given is None:
        return None, None
    if not isinstance(given, ProportionThreshold):
        given = ProportionThreshold(value=given, scale="proportion")
    scale = given.scale or ("difference" if question.versus else "proportion")
    if scale != "proportion":
        if question.versus is None:
            detail = f"A threshold on the {scale} needs a second arm. Add `versus`, or leave out `scale`."
            raise InputError("invalid_threshold", detail, "/threshold/scale")
        return None, EffectThreshold(direction=given.direction, value=given.value, scale=scale)
    if not 0 <= given.value <= 1:
        detail = (
            f"The threshold {given.value:g} is not a proportion between 0 and 1. Write 20% as 0.2; "
            "for an effect between two arms, give `direction`, `value` and `scale`."
        )
        raise InputError("invalid_threshold", detail, "/threshold")
    return given.value, None


def proportion(question: ProportionQuestion) -> Proportion:
    cut, effect_threshold = thresholds(question)
    versus, prior = question.versus, question.prior or UNIFORM
    if versus and not question.prior:
        return _shared_baseline(question, versus, cut, effect_threshold, question)
    arm = _beta_posterior(question, prior, cut, question)
    if versus is None:
        return Proportion(**dict(arm), versus=None, effects=None)
    other = versus.prior or prior
    return Proportion(
        **dict(arm),
        versus=_beta_posterior(versus, other, cut, question),
        effects=_independent_effects(
            _shapes(question, prior), _shapes(versus, other), effect_threshold, question
        ),
    )

"""The record that holds every fact about a family, and the distribution that it is given for each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Bools, Floats
from riskfit.model.families.links import LINKS
from riskfit.model.families.special import log_between

Support = Literal["binary", "successes", "count", "real", "positive", "ordered"]
# A constant stored as exactly 0 or 1 would be infinite on its link's scale. Its exponential is still finite.
_LINK_LIMIT = 700


def specific_name(threshold: int) -> str:
    """Names the linear predictor that holds the `cs()` terms of a threshold, counted from 0."""
    return f"cs{threshold + 1}"


def specific_threshold(parameter: str) -> int | None:
    """The threshold whose `cs()` terms a linear predictor holds, if any."""
    return int(parameter[2:]) - 1 if parameter.startswith("cs") else None


@dataclass(frozen=True)
class Extra:
    """A parameter beside the mean. It has the same link whether it is constant or has a formula."""

    name: str
    link: str
    # For the constant. None where it is in the units of the linear predictor and so scales with the data.
    default_prior: str | None
    takes_formula: bool = True
    # A family has at most one of each: one that sets its spread, and one that mixes in zeros or outliers.
    role: Literal["dispersion", "mixing"] = "dispersion"
    direction: Literal[-1, 0, 1] = 0  # in which it moves the outcome; 0 where it sets the spread or the tails


@dataclass(frozen=True)
class Predicted:
    """The distribution of each row. The arrays broadcast together, as a rule to rows × draws."""

    link: str
    eta: Floats  # offset included
    extras: Mapping[str, Floats] = field(default_factory=dict)  # on the scale of their links
    trials: Floats = field(default_factory=lambda: np.ones(()))
    thresholds: Floats = field(default_factory=lambda: np.empty(0))  # one more axis, in front
    knots: tuple[float, ...] = ()  # the log times at which a baseline's thresholds stand

    @property
    def mu(self) -> Floats:
        return LINKS[self.link].inverse(self.eta)

    def where(self, chosen: Bools) -> "Predicted":
        """Keeps some rows, if `chosen` is one column beside rows × draws, and otherwise some cells, flat."""
        by_row = self.eta.ndim == 2 and chosen.shape == (len(self.eta), 1)

        def kept(values: Floats) -> Floats:
            if by_row:
                return values[chosen[:, 0]] if np.ndim(values) == 2 else values
            return np.broadcast_to(values, chosen.shape)[chosen]

        return replace(
            self,
            eta=kept(self.eta),
            extras={name: kept(values) for name, values in self.extras.items()},
            trials=kept(self.trials),
            thresholds=np.array([kept(each) for each in self.thresholds]),
        )


@dataclass(frozen=True)
class Tails:
    """What a family needs in order to take censored outcomes."""

    # log P(Y <= y) and log P(Y > y), for y within the family's range. Both are exact far out.
    at: Callable[[Floats, Predicted], tuple[Floats, Floats]]
    # Of a continuous family: the y at which log P(Y > y) has this value.
    inverse: Callable[[Floats, Predicted], Floats] | None = None
    upper: Callable[[Floats, Predicted], Floats] | None = None  # where that tail alone is far quicker

    def above(self, y: Floats, predicted: Predicted) -> Floats:
        return self.upper(y, predicted) if self.upper else self.at(y, predicted)[1]


@dataclass(frozen=True)
class Ordinal:
    """How an ordered response's thresholds give its levels their probabilities."""

    probabilities: Callable[[Predicted], Floats]
    # From the number of rows at each level to the inverse link of each threshold, where eta is zero.
    threshold_shares: Callable[[Floats], Floats]
    # Whether each threshold is a yes or no step of its own. They then need no order, and can take cs().
    is_sequential: bool = False


@dataclass(frozen=True)
class Errors:
    """How a measurement scatters about its linear predictor."""

    normal_scores: Callable[[Floats, Predicted], Floats]  # residuals that are about standard normal
    # Their variance, from the constants by name, and in words. A positive response's is of its logarithm.
    variance: Callable[[Mapping[str, Floats]], Floats]
    variance_text: str
    is_heavy_tailed: bool = False  # whether their exponential has no mean


@dataclass(frozen=True)
class Fitting:
    """What the engine should know of a family. The defaults give an exact fit for any."""

    # The sums that stand for rows with equal predictors: events with trials or exposure, or moments.
    sufficient: Literal["trials", "exposure", "moments"] | None = None
    takes_log: bool = False  # whether its kernel is given log y
    of_log: "Family | None" = None  # the family of log y, where that is fitted in its place
    is_orthogonal: bool = True  # whether the mean and the dispersion share no information
    has_rival_modes: bool = False  # whether it can fit one cluster of rows and call the rest outliers
    # The change in eta that moves the distribution by about its own width, where that can be far from 1.
    resolution: Callable[[Predicted], Floats] | None = None
    variance_slope: float = -1  # of the log of the variance due to the dispersion, by the dispersion's link


@dataclass(frozen=True)
class Family:
    """Its functions may overflow on the way to a right answer: call them in `np.errstate(all="ignore")`."""

    name: str
    description: str
    support: Support
    links: tuple[str, ...]  # the default first
    extras: tuple[Extra, ...]
    log_density: Callable[[Floats, Predicted], Floats]
    cdf: Callable[[Floats, Predicted], Floats]  # P(Y <= y). A discrete family takes any whole y from -1 up.
    mean: Callable[[Predicted], Floats]  # of the response: trials, offset and zeros allowed for
    variance: Callable[[Predicted], Floats]
    sample: Callable[[Generator, Predicted], Floats]
    # The branch of the Stan kernel, and how that treats zeros.
    kernel: str
    zeros: Literal["plain", "inflated", "hurdle"] = "plain"
    piles_at_trials: bool = False  # whether the inflated outcome is all of the trials, in place of zero
    spread_moves_mean: bool = False
    # Of a one-parameter exponential family: the link under which a row's score is its outcome less its mean.
    natural_link: str | None = None
    density_cost: float = 1 / 8  # the time that `log_density` takes for a row, in rows of a prediction
    ordinal: Ordinal | None = None
    errors: Errors | None = None  # of a measurement
    tails: Tails | None = None  # None where it cannot be censored
    # Of a family for times to an event: the log of the hazard ratio for each unit of eta.
    log_hazard_ratio: Callable[[Predicted], Floats] | None = None
    has_baseline: bool = False  # whether thresholds at the layout's knots give its log cumulative hazard
    base: "Family | None" = None  # of the counts, where zeros have a second source
    fitting: Fitting = Fitting()

    @property
    def is_discrete(self) -> bool:
        return self.support not in ("real", "positive")

    @property
    def has_trials(self) -> bool:
        """A yes or no counts as one trial."""
        return self.support in ("binary", "successes")

    @property
    def predictors(self) -> tuple[str, ...]:
        """The parameters that a formula can be given for, the mean first."""
        return ("mu", *(extra.name for extra in self.extras if extra.takes_formula))

    def direction(self, parameter: str) -> int:
        """Returns 1 if the parameter raises the outcome, -1 if it lowers it, and otherwise 0."""
        return {"mu": 1, **{extra.name: extra.direction for extra in self.extras}}.get(parameter, 0)

    def on_link(self, name: str, constant: Floats) -> Floats:
        """Puts the draws of an extra that has no formula on the scale of its link."""
        (link,) = (extra.link for extra in self.extras if extra.name == name)
        with np.errstate(divide="ignore"):
            return LINKS[link].forward(constant).clip(-_LINK_LIMIT, _LINK_LIMIT)

    def chance_up_to(self, limit: float, predicted: Predicted) -> Floats:
        return self.cdf(np.asarray(max(np.floor(limit), -1) if self.is_discrete else limit), predicted)

    def log_between(self, lower: Floats, upper: Floats, predicted: Predicted) -> Floats:
        """log P(lower < Y <= upper), where `lower` is not below zero for a count."""
        counts = self.base or self
        assert self.tails
        assert counts.tails
        start = counts.tails.at(lower, predicted)
        within = log_between(start, counts.tails.at(upper, predicted))
        if not self.base:
            return within
        # The extra zeros scale all else alike. Their share would swamp a difference of the whole tails.
        zero = np.zeros(())
        return within + (self.tails.at(zero, predicted)[1] - counts.tails.at(zero, predicted)[1])

    def pile(self, trials: Floats) -> Floats:
        """The outcome that inflation or a hurdle gives a source of its own."""
        return trials if self.piles_at_trials else np.zeros(())

    def probabilities(self, predicted: Predicted) -> Floats:
        """Returns the probability of each level of an ordered response, as levels × the shape of eta."""
        assert self.ordinal
        return self.ordinal.probabilities(predicted)


def owned(parameter: str) -> str:
    """Says in a message which formula a term is in. The main formula goes without saying."""
    if specific_threshold(parameter) is not None:
        return " in cs()"
    return "" if parameter == "mu" else f" in the formula for {parameter}"

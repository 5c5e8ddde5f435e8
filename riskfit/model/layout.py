"""A model's parameters and their priors: the part of a design that says nothing of columns.

Every name is the one that users see, such as `b_zi_mined[yes]` or `r_site[R-1,Intercept]`.
"""

from math import inf

from pydantic import Field

from riskfit.model.families import FAMILIES
from riskfit.model.families.family import specific_name
from riskfit.model.families.links import LINKS
from riskfit.records import Record

# The classes of pooled effects. They are many, and an SD governs them in place of a prior of their own.
POOLED_CLASSES = ("r", "s", "u")

Limits = tuple[float, float]
# A function of rho, as the powers of rho, 1 - rho and 1 + rho in a product.
Powers = tuple[float, float, float]


class Prior(Record):
    distribution: str
    arguments: tuple[float, ...]  # in Stan's order

    @property
    def is_constant(self) -> bool:
        return self.distribution == "constant"

    @property
    def is_horseshoe(self) -> bool:
        return self.distribution == "horseshoe"

    @property
    def is_bounded(self) -> bool:
        return self.distribution in ("uniform", "constant")

    @property
    def bounds(self) -> Limits:
        return (self.arguments[0], self.arguments[-1]) if self.is_bounded else (-inf, inf)


class Parameter(Record):
    name: str
    prior: Prior


class GroupTerm(Record):
    """Each level has a vector of effects from one multivariate normal or, with `df`, one multivariate t."""

    group: str
    levels: tuple[str, ...]
    sds: tuple[Parameter, ...]  # one for each varying coefficient
    # Pairs in the order (0, 1), (0, 2), (1, 2), (0, 3), …; empty for `||` and for a single coefficient.
    correlations: tuple[str, ...]
    lkj: float
    effects: tuple[tuple[str, ...], ...]  # coefficients × levels
    df: Parameter | None = None

    def hyperparameters(self) -> list[tuple[Parameter, Limits]]:
        return [*((sd, (0, inf)) for sd in self.sds), *([(self.df, (1, inf))] if self.df else [])]


class PrecisionPart(Record):
    """The lower triangle of a sparse symmetric matrix, and the function of rho that multiplies it."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    values: tuple[float, ...]
    powers: Powers = (0, 0, 0)


class Precision(Record):
    """The precision matrix of a term's weights when their SD is 1. It is the sum of its parts."""

    parts: tuple[PrecisionPart, ...]
    rank: int
    determinant: Powers = (0, 0, 0)  # up to a constant factor
    rho: Parameter | None = None
    least_rho: float = 0  # its upper limit is 1
    # The sampler takes the SD over this function of rho, which leaves the two less tied together.
    sd_powers: Powers = (0, 0, 0)
    zero_sum: int | None = None  # the length of the runs of weights that each sum to zero
    # Only for `bym2()`. The matrix is then that of a smooth field, which has the share rho of the variance,
    # and the rest is independent. The field sums to zero in each of these parts; an island's number is -1.
    connected_parts: tuple[int, ...] = ()


class PenalisedTerm(Record):
    """Normal weights with one SD, such as the bends of `s(x)`."""

    form: str = "smooth"  # a key of `terms.kinds.KINDS`
    sd: Parameter
    weights: tuple[str, ...]  # level by level
    levels: int = 1  # a row uses the weights of one level, so a dense basis has only one
    precision: Precision | None = None  # None where the weights are independent
    classes: tuple[str, str] = ("sds", "s")  # of the SD and of the weights

    @property
    def sds(self) -> tuple[Parameter, ...]:
        return (self.sd,)

    @property
    def is_over_areas(self) -> bool:
        return self.form == "bym2"

    @property
    def effects(self) -> tuple[tuple[str, ...], ...]:
        """The weights as columns × levels."""
        width = len(self.weights) // self.levels
        return tuple(self.weights[column::width] for column in range(width))

    def hyperparameters(self) -> list[tuple[Parameter, Limits]]:
        own = self.precision
        return [(self.sd, (0, inf)), *([(own.rho, (own.least_rho, 1))] if own and own.rho else [])]


# Generic code reads only `sds`, `effects` and `hyperparameters`, with the term's `PooledColumns`.
PooledTerm = GroupTerm | PenalisedTerm


class Horseshoe(Record):
    """The prior that some coefficients share. Its local scales and its slab are sampled, but not stored."""

    coefficients: tuple[str, ...]
    units: tuple[float, ...]  # for each: the size that counts as 1
    scale: Parameter  # the global one
    df: float  # of the local scales
    scale_slab: float
    df_slab: float


class Predictor(Record):
    """The linear predictor of one of the family's parameters."""

    parameter: str  # "mu", an extra such as "zi", or "cs1" for the first threshold's own terms
    # Its prior is on the value with every column at its mean; its draws are of the value with them at zero.
    intercept: Parameter | None
    coefficients: tuple[Parameter, ...]
    column_means: tuple[float, ...]  # one for each coefficient
    groups: tuple[GroupTerm, ...]
    penalised: tuple[PenalisedTerm, ...] = Field(alias="smooths")
    horseshoe: Horseshoe | None = None

    @property
    def pooled(self) -> tuple[PooledTerm, ...]:
        return (*self.groups, *self.penalised)

    def hyperparameters(self) -> list[tuple[Parameter, Limits]]:
        """Returns the parameters that govern others and have a prior of their own, with their limits."""
        shrinking = [(self.horseshoe.scale, (0.0, inf))] if self.horseshoe else []
        return [*(each for term in self.pooled for each in term.hyperparameters()), *shrinking]


class Layout(Record):
    family: str
    link: str
    predictors: tuple[Predictor, ...]  # "mu" first, then the extras that have a formula or each threshold's
    constants: tuple[Parameter, ...]  # the extras that have none, on their natural scale
    # An ordered response has these in place of mu's intercept, with priors and draws meant in the same way.
    thresholds: tuple[Parameter, ...]
    # So has a flexible baseline. They are its log cumulative hazard at these log times.
    knots: tuple[float, ...] = ()

    @property
    def is_multiplicative(self) -> bool:
        """Whether the mean's linear predictor is on the log scale, so that an offset is an exposure."""
        return self.link == "log" or FAMILIES[self.family].support == "positive"

    def intercepts_of(self, predictor: Predictor) -> tuple[tuple[Parameter, ...], int]:
        """Returns the intercepts that centring this predictor's columns moves, and the sign of the move."""
        if predictor.intercept:
            # A constant is the value with the columns at zero, as a published model states it.
            return () if predictor.intercept.prior.is_constant else (predictor.intercept,), 1
        # The linear predictor is taken away from a threshold.
        own = [
            each for k, each in enumerate(self.thresholds) if predictor.parameter in ("mu", specific_name(k))
        ]
        return tuple(own), -1

    def limited(self) -> list[tuple[Parameter, Limits]]:
        """Returns every parameter that has a prior of its own and is no coefficient, with its limits."""
        limits = {extra.name: LINKS[extra.link].limits for extra in FAMILIES[self.family].extras}
        constants = [(each, limits[each.name]) for each in self.constants]
        return [*constants, *(each for predictor in self.predictors for each in predictor.hyperparameters())]

    def fixed(self) -> dict[str, float]:
        """Returns the value of each parameter whose prior is `constant()`."""
        coefficients = [each for p in self.predictors for each in (p.intercept, *p.coefficients) if each]
        parameters = [*coefficients, *(each for each, _ in self.limited())]
        return {each.name: each.prior.arguments[0] for each in parameters if each.prior.is_constant}

    def classes(self) -> dict[str, str]:
        """Every parameter's name and class, in the order of summaries and draws."""
        groups = [term for predictor in self.predictors for term in predictor.groups]
        penalised = [term for predictor in self.predictors for term in predictor.penalised]
        intercepts = [*self.thresholds, *(p.intercept for p in self.predictors if p.intercept)]
        return {
            **{parameter.name: "b" for parameter in intercepts},
            **{parameter.name: "b" for p in self.predictors for parameter in p.coefficients},
            **{sd.name: "sd" for term in groups for sd in term.sds},
            **{name: "cor" for term in groups for name in term.correlations},
            **{term.df.name: "df" for term in groups if term.df},
            **{term.sd.name: term.classes[0] for term in penalised},
            **{term.precision.rho.name: "rho" for term in penalised if term.precision and term.precision.rho},
            **{p.horseshoe.scale.name: "hs" for p in self.predictors if p.horseshoe},
            **{parameter.name: parameter.name for parameter in self.constants},
            **{name: "r" for term in groups for names in term.effects for name in names},
            **{name: term.classes[1] for term in penalised for name in term.weights},
        }

"""A model's parameters and their priors: the part of a design that says nothing of columns.

Every name is the one that users see, such as `b_zi_mined[yes]` or `r_site[R-1,Intercept]`.
"""

from riskfit.model.families.family import specific_name
from riskfit.records import Record

# Group effects and smooths' weights: they are many, and an SD governs them in place of a prior of their own.
POOLED_CLASSES = ("r", "s")


class Prior(Record):
    distribution: str
    arguments: tuple[float, ...]  # in Stan's order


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

    def hyperparameters(self) -> list[tuple[Parameter, float]]:
        return [(sd, 0.0) for sd in self.sds] + ([(self.df, 1.0)] if self.df else [])


class Smooth(Record):
    """The penalised part of `s(x)`: independent normal weights. Its straight line is a coefficient."""

    sd: Parameter
    weights: tuple[str, ...]

    def hyperparameters(self) -> list[tuple[Parameter, float]]:
        return [(self.sd, 0.0)]


class Predictor(Record):
    """The linear predictor of one of the family's parameters."""

    parameter: str  # "mu", an extra such as "zi", or "cs1" for the first threshold's own terms
    # Its prior is on the value with every column at its mean; its draws are of the value with them at zero.
    intercept: Parameter | None
    coefficients: tuple[Parameter, ...]
    column_means: tuple[float, ...]  # one for each coefficient
    groups: tuple[GroupTerm, ...]
    smooths: tuple[Smooth, ...]

    def hyperparameters(self) -> list[tuple[Parameter, float]]:
        """Those of its pooled terms that have a prior of their own, each with its lower limit."""
        terms: list[GroupTerm | Smooth] = [*self.groups, *self.smooths]
        return [each for term in terms for each in term.hyperparameters()]


class Layout(Record):
    family: str
    link: str
    predictors: tuple[Predictor, ...]  # "mu" first, then the extras that have a formula or each threshold's
    constants: tuple[Parameter, ...]  # the extras that have none, on their natural scale
    # An ordered response has these in place of mu's intercept, with priors and draws meant in the same way.
    thresholds: tuple[Parameter, ...]

    def intercepts_of(self, predictor: Predictor) -> tuple[tuple[Parameter, ...], int]:
        """Those whose priors hold with its columns at their means, and the sign with which it moves them."""
        if predictor.intercept:
            return (predictor.intercept,), 1
        # The linear predictor is taken away from a threshold.
        own = [
            each for k, each in enumerate(self.thresholds) if predictor.parameter in ("mu", specific_name(k))
        ]
        return tuple(own), -1

    def classes(self) -> dict[str, str]:
        """Every parameter's name and class, in the order of summaries and draws."""
        groups = [term for predictor in self.predictors for term in predictor.groups]
        smooths = [smooth for predictor in self.predictors for smooth in predictor.smooths]
        intercepts = [*self.thresholds, *(p.intercept for p in self.predictors if p.intercept)]
        return {
            **{parameter.name: "b" for parameter in intercepts},
            **{parameter.name: "b" for p in self.predictors for parameter in p.coefficients},
            **{sd.name: "sd" for term in groups for sd in term.sds},
            **{name: "cor" for term in groups for name in term.correlations},
            **{term.df.name: "df" for term in groups if term.df},
            **{smooth.sd.name: "sds" for smooth in smooths},
            **{parameter.name: parameter.name for parameter in self.constants},
            **{name: "r" for term in groups for names in term.effects for name in names},
            **{name: "s" for smooth in smooths for name in smooth.weights},
        }

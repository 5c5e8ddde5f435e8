"""Names every parameter as brms would, gives it a prior, and lays the model out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Floats
from riskfit.design import defaults
from riskfit.design.defaults import Scale
from riskfit.design.design import Grouping, Recipe, Term
from riskfit.design.distributions import Domain
from riskfit.design.layout import GroupTerm, Layout, Parameter, Predictor, Prior, Smooth
from riskfit.design.matrices import GroupColumns, PredictorColumns
from riskfit.design.moments import Moments, moments
from riskfit.design.priors import Slot, choose, resolved_priors
from riskfit.design.recipes import varying_names
from riskfit.design.training import Training
from riskfit.families.family import specific_threshold


def lay_out(training: Training, given: Mapping[str, Prior]) -> tuple[Layout, dict[str, str]]:
    """The layout, and priors by key that give the same layout again."""
    family, link, observations, weights = (
        training.encoder.family,
        training.link,
        training.observations,
        training.weights,
    )
    residual = 1.0 if family.is_discrete else defaults.residual_scale(family, link, observations, weights)
    scales = {extra.name: defaults.extra_scale(extra, residual) for extra in family.extras}
    scales["mu"] = defaults.mean_scale(family, link, observations, weights)
    numbers = {key: x for key, x in training.encoder.values.items() if x.ndim == 2}
    register = _Register(
        training, given, {key: defaults.variable_steps(x, weights) for key, x in numbers.items()}
    )
    # A column named `zi` must not take the key of a whole class.
    register.taken.update(f"b_{recipe.parameter}" for recipe in training.recipes[1:])

    thresholds = []
    if family.ordinal and training.response.levels:
        by_level = np.bincount(
            observations.response.astype(np.int64), weights, len(training.response.levels.labels)
        )
        priors = defaults.threshold_priors(family.ordinal, link, scales["mu"], by_level.astype(float))
        thresholds = [
            register.add(f"b_Intercept[{k}]", ["Intercept"], "real", p) for k, p in enumerate(priors, 1)
        ]
    # An ordered response's thresholds are the intercepts of all its linear predictors.
    intercepts = [
        None if thresholds else register.intercept(recipe, scales[recipe.parameter])
        for recipe in training.recipes
    ]
    parts = zip(training.recipes, intercepts, observations.matrices.predictors, training.moments, strict=True)
    predictors = [register.predictor(scales.get(part[0].parameter, scales["mu"]), *part) for part in parts]
    constants = [
        register.add(
            extra.name,
            [],
            "probability" if extra.link == "logit" else "positive",
            defaults.constant_prior(extra, residual),
        )
        for extra in family.extras
        if all(recipe.parameter != extra.name for recipe in training.recipes)
    ]
    layout = Layout(
        family=family.name,
        link=link,
        predictors=tuple(predictors),
        constants=tuple(constants),
        thresholds=tuple(thresholds),
    )
    return layout, resolved_priors(given, register.slots)


@dataclass(frozen=True)
class _Register:
    """Hands out names, each once, and records which keys reach each prior."""

    training: Training
    given: Mapping[str, Prior]
    steps: Mapping[str, Floats]
    taken: set[str] = field(default_factory=set)
    slots: list[Slot] = field(default_factory=list)

    def name(self, wanted: str) -> str:
        name, copy = wanted, 1
        while name in self.taken:
            copy += 1
            name = f"{wanted}#{copy}"
        self.taken.add(name)
        return name

    def prior(self, keys: Sequence[str], domain: Domain, default: Prior) -> Prior:
        self.slots.append(choose(self.given, tuple(dict.fromkeys(keys)), domain, default))
        return self.slots[-1].prior

    def add(self, wanted: str, broader: Sequence[str], domain: Domain, default: Prior) -> Parameter:
        name = self.name(wanted)
        keys = [name, *(key for key in broader if key != wanted)]
        return Parameter(name=name, prior=self.prior(keys, domain, default))

    def intercept(self, recipe: Recipe, scale: Scale) -> Parameter | None:
        if not recipe.intercept:
            return None
        tag = _tag(recipe)
        return self.add(f"b{tag}_Intercept", [f"Intercept{tag}"], "real", defaults.intercept_prior(scale))

    def predictor(
        self,
        scale: Scale,
        recipe: Recipe,
        intercept: Parameter | None,
        columns: PredictorColumns,
        spread: Moments,
    ) -> Predictor:
        tag, variables = _tag(recipe), self.training.encoder.variables
        steps = defaults.column_steps(recipe.terms, variables, self.steps, spread)
        priors = defaults.coefficient_priors(
            scale, steps, spread, self._carriers(recipe.terms, recipe.intercept)
        )
        names = [(name, term.label) for term in recipe.terms for name in term.coefficients]
        coefficients = [
            self.add(*_coefficient_keys(recipe, name, term), "real", prior)
            for (name, term), prior in zip(names, priors, strict=True)
        ]
        groups = [
            self._group(scale, tag, *pair) for pair in zip(recipe.groupings, columns.groups, strict=True)
        ]
        smooths = [
            Smooth(
                sd=self.add(
                    f"sds{tag}_{variables[key].label}",
                    [f"sds{tag}"],
                    "positive",
                    defaults.smooth_prior(scale),
                ),
                weights=tuple(
                    self.name(f"s{tag}_{variables[key].label}[{k + 1}]") for k in range(basis.shape[1])
                ),
            )
            for key, basis in zip(recipe.smooths, columns.smooths, strict=True)
        ]
        return Predictor(
            parameter=recipe.parameter,
            intercept=intercept,
            coefficients=tuple(coefficients),
            column_means=tuple(spread.means),
            groups=tuple(groups),
            smooths=tuple(smooths),
        )

    def _group(self, scale: Scale, tag: str, grouping: Grouping, columns: GroupColumns) -> GroupTerm:
        spread = moments(csr_array(columns.values[:, int(grouping.intercept) :]), self.training.weights)
        steps = defaults.column_steps(grouping.terms, self.training.encoder.variables, self.steps, spread)
        carriers = self._carriers(grouping.terms, grouping.intercept)
        priors = defaults.sd_priors(scale, steps, spread, grouping.intercept, carriers)
        # As in `sd_site__zi_Intercept` and `r_site__zi[A,Intercept]`.
        group, owner = grouping.name, f"{grouping.name}_{tag}" if tag else grouping.name
        varying = varying_names(grouping)
        tagged = [f"{tag}_{name}"[1:] for name in varying]
        sds = [
            self.add(f"sd_{group}__{name}", [f"sd_{owner}", f"sd{tag}"], "positive", prior)
            for name, prior in zip(tagged, priors, strict=True)
        ]
        pairs = [(a, b) for j, b in enumerate(tagged) for a in tagged[:j]] if grouping.correlated else []
        correlations = [self.name(f"cor_{group}__{a}__{b}") for a, b in pairs]
        # One prior covers a whole matrix, so a correlation's own name is a key only where it is alone.
        keys = [*correlations[: len(correlations) == 1], f"cor_{owner}", f"cor{tag}", "cor"]
        is_student = grouping.distribution == "student"
        return GroupTerm(
            group=group,
            levels=grouping.levels,
            sds=tuple(sds),
            correlations=tuple(correlations),
            lkj=(self.prior(keys, "correlation", defaults.LKJ) if pairs else defaults.LKJ).arguments[0],
            effects=tuple(
                tuple(self.name(f"r_{owner}[{level},{name}]") for level in grouping.levels)
                for name in varying
            ),
            df=self.add(f"df_{owner}", [f"df{tag}", "df"], "positive", defaults.DF) if is_student else None,
        )

    def _carriers(self, terms: Sequence[Term], intercept: bool) -> slice | None:
        """With no intercept, the columns that sum to one in every row and so stand in for it."""
        if intercept:
            return None
        first = 0
        for term in terms:
            if all(term.full):
                return slice(first, first + len(term.coefficients))
            first += len(term.coefficients)
        return slice(0, 0)


def _tag(recipe: Recipe) -> str:
    return "" if recipe.parameter == "mu" else f"_{recipe.parameter}"


def _coefficient_keys(recipe: Recipe, name: str, term: str) -> tuple[str, list[str]]:
    """A coefficient's name, and the broader keys that reach its prior."""
    if (threshold := specific_threshold(recipe.parameter)) is not None:
        return f"bcs_{name}[{threshold + 1}]", [f"bcs_{name}", f"bcs_{term}", "bcs", "b"]
    tag = _tag(recipe)
    return f"b{tag}_{name}", [f"b{tag}_{term}", f"b{tag}"]

"""The intraclass correlation: the share of the variation left by the predictors that lies between groups."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.average_level import level_moments
from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted
from riskfit.model.families.links import LINKS
from riskfit.model.layout import GroupTerm, PenalisedTerm

Scale = Literal["logit", "probit", "cloglog", "response", "log", "count"]

# The variances of the logistic, normal and Gumbel errors that these links imply.
_LATENT: dict[str, tuple[Scale, float, str]] = {
    "logit": ("logit", np.pi**2 / 3, "π²/3"),
    "probit": ("probit", 1.0, "1"),
    "cloglog": ("cloglog", np.pi**2 / 6, "π²/6"),
}


@dataclass(frozen=True)
class Icc:
    detail: str
    draws: Floats | None = None
    scale: Scale | None = None


def term_variance(term: GroupTerm, values: Floats, weights: Floats, read: DrawReader) -> Floats:
    """Returns the variance of the term's part of the linear predictor, averaged over rows.

    This is the extension to random slopes of Johnson (2014).
    """
    moments = (values * weights[:, None]).T @ values / weights.sum()
    if term.df:
        # The variance of a Student t can be infinite, but that of the fitted levels cannot.
        count = len(term.levels)
        return np.tensordot(moments, level_moments([term], read, values[0])[1]) * count / max(count - 1, 1)
    sds = read([sd.name for sd in term.sds])
    variance = np.diag(moments) @ sds**2
    if term.correlations:
        later, earlier = np.tril_indices(len(sds), -1)
        variance += 2 * moments[later, earlier] @ (read(term.correlations) * sds[later] * sds[earlier])
    return variance


def _over_time(term: PenalisedTerm, read: DrawReader) -> Floats:
    """Returns the variance of a series' effects. That of a walk grows with its length."""
    periods = term.precision.zero_sum if term.precision else None
    return read([term.sd.name])[0] ** 2 * ((periods**2 - 1) / (6 * periods) if periods else 1)


def _why_none(fitted: FittedModel, groups: Collection[str]) -> str | None:
    layout, family = fitted.design.layout, FAMILIES[fitted.design.layout.family]
    if not any(term.group in groups for term in layout.predictors[0].groups):
        return "the group is not in the formula of the mean"
    if fitted.design.response.errors:
        return "each estimate has a standard error of its own. /pooled gives I², which takes its place"
    if family.support == "count" and fitted.observations.bounds:
        return "it depends on the average count, which censoring hides"
    if family.zeros != "plain":
        return f"a {family.name} outcome comes from two processes, which share no scale"
    if family.support == "real" and layout.link != "identity":
        return "the groups act on the log scale, and the errors on the response's"
    if len(layout.predictors) > 1 and layout.link not in _LATENT:
        return (
            f"{layout.predictors[1].parameter} has a formula, so the spread within groups is not one number"
        )
    if family.support == "count" and not fitted.observations.response.any():
        return "every count is zero"
    return None


def _on_its_scale(fitted: FittedModel, own: Floats, total: Floats, weights: Floats) -> Icc:
    layout, read = fitted.design.layout, fitted.read
    if layout.link in _LATENT:
        scale, within, written = _LATENT[layout.link]
        detail = f"On the latent {scale} scale, where the variance within a group is {written}."
        return Icc(detail, own / (total + within), scale)
    constants = {constant.name: read([constant.name])[0] for constant in layout.constants}
    family = FAMILIES[layout.family]
    if errors := family.errors:
        scale = "log" if layout.is_multiplicative else "response"
        detail = f"On the {scale} scale, where the variance within a group is {errors.variance_text}."
        return Icc(detail, own / (total + errors.variance(constants)), scale)
    # The moments of a count whose log mean is normal, over its squared mean and over exp(total).
    mean = np.average(fitted.observations.response, weights=weights)
    extras = {extra.name: LINKS[extra.link].forward(constants[extra.name]) for extra in family.extras}
    with np.errstate(all="ignore"):
        noise = family.variance(Predicted("log", np.log(mean) + total, extras))
    spread = -np.expm1(-total) + noise / (mean * np.exp(total)) ** 2
    detail = (
        f"On the scale of counts, for a row that expects the average count, {mean:.3g}. It grows with that."
    )
    return Icc(detail, -np.expm1(-own) * np.exp(own - total) / spread, "count")


def icc(fitted: FittedModel, groups: Collection[str]) -> Icc:
    """Computes a group's ICC. `groups` holds the names that the group has in the model's terms."""
    if reason := _why_none(fitted, groups):
        return Icc(f"There is no intraclass correlation: {reason}.")
    seen, terms = fitted.observations, fitted.design.layout.predictors[0].groups
    columns, read = seen.matrices.predictors[0], fitted.read
    weights = seen.weights * seen.matrices.trials * np.isfinite(columns.offset)
    variances = np.stack(
        [
            term_variance(term, each.values, weights, read)
            for term, each in zip(terms, columns.groups, strict=True)
        ]
    )
    is_own = np.array([term.group in groups for term in terms])
    series = [term for term in fitted.design.layout.predictors[0].penalised if term.precision]
    total = variances.sum(axis=0) + sum(_over_time(term, read) for term in series)
    found = _on_its_scale(fitted, variances[is_own].sum(axis=0), total, weights)
    notes = [found.detail]
    if any((each.values != 1).any() for each in columns.groups):
        notes.append("With varying slopes it differs by row, so variances are averaged over the fitted rows.")
    if any(term.df for term in terms):
        notes.append("For heavy-tailed effects, the variance is that among the fitted levels.")
    if not is_own.all():
        notes.append("It is this group's share alone: the model's other groups count only in the total.")
    if any(not term.is_over_areas for term in series):
        notes.append("The periods' own shocks count in the total.")
    if any(term.is_over_areas for term in series):
        notes.append("The areas' own effects count in the total.")
    return Icc(" ".join(notes), found.draws, found.scale)

"""Which rows make up each site, and whether the model has an effect for it."""

from dataclasses import dataclass

import numpy as np

from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.areas import spatial_groups
from riskfit.analyses.regression.groups.league import group_names
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, pointing, suggestion
from riskfit.expressions.evaluation import evaluate_as
from riskfit.expressions.parser import parse
from riskfit.model.levels import levels_of, positions


@dataclass(frozen=True)
class Sites:
    labels: list[str]
    member: Ints  # of each fitted row

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.member, values, len(self.labels)).astype(float)


def sites_in(fitted: FittedModel, column: str) -> Sites:
    if column not in fitted.table:
        names = [each.group for each in group_names(fitted.design).data]
        hint = suggestion(column, dict.fromkeys([*names, *fitted.table.columns]))
        raise InputError("unknown_column", f"There is no column '{column[:80]}' of sites.{hint}", "/site")
    values = fitted.values_of(column)
    if values.has_nulls():
        row = fitted.observations.rows[values.is_null().arg_true()[0]] + 1
        detail = (
            f"'{column[:80]}' names no site in row {row:,}. Fill it in, or leave such rows out of the fit."
        )
        raise InputError("missing_values", detail, "/site")
    levels = levels_of(values)
    return Sites(levels.names, positions(levels, values)[0])


def site_name(fitted: FittedModel, site: str | None) -> str:
    """Returns the site that was named or else the model's group, if it has just one."""
    names = [each.group for each in group_names(fitted.design).data]
    if site is None and len(names) != 1:
        raise InputError("bad_option", "Name the column that tells the sites apart, as in site=ID.", "/site")
    return names[0] if site is None else site


def group_of(fitted: FittedModel, site: str) -> str | None:
    """Finds the model's group whose levels are these sites, as `region:site` is for a nested `site`."""
    design, finer = fitted.design, None
    terms = [term for recipe in design.recipes for term in recipe.terms]
    read = [design.variables[key] for term in terms for key in term.variables]
    read += [each for each in design.variables.values() if each.series]
    if own := next((each for each in read if site in each.columns and not each.means), None):
        detail = (
            f"The term '{own.label}' already tells the values of '{site[:80]}' apart, so what the model "
            "expects of a site is no yardstick for it. Name the sites' own ID, or fit without that term."
        )
        raise InputError("bad_option", detail, "/site")
    if any(each.group == site for each in group_names(design).data):
        return site
    sites, columns = sites_in(fitted, site), fitted.observations.matrices.predictors[0]
    recipe, spatial = design.recipes[0], [key for key, each in design.variables.items() if each.areas]
    levels = {each.name: group.level for each, group in zip(recipe.groupings, columns.groups, strict=True)}
    for name, key in zip(spatial_groups(design), spatial, strict=True):
        if key in recipe.penalised:
            levels[name] = columns.penalised[recipe.penalised.index(key)].level
    for name, level in levels.items():
        if len(np.unique(level * len(sites.labels) + sites.member)) == (count := len(np.unique(level))):
            if count == len(sites.labels):
                return name
            finer = name
    if finer:
        detail = (
            f"Each '{site[:80]}' is made up of levels of '{finer}', whose effects take up what it differs "
            f"in. Screen by '{finer}', or add (1 | {site[:80]}) to the model."
        )
        raise InputError("bad_option", detail, "/site")
    return None


def site_sizes(fitted: FittedModel, sites: Sites, per: str) -> Floats:
    """Sums an expression, such as a length, over each site's rows."""
    seen = fitted.observations
    with pointing("per"):
        values = evaluate_as("number", parse(per), fitted.table[seen.rows], rows=seen.rows)
        if not (is_valid := (values >= 0).fill_null(False)).all():
            row = seen.rows[(~is_valid).arg_true()[0]] + 1
            raise InputError(
                "bad_option", f"`per` must be a size, but is missing or negative in row {row:,}."
            )
    return sites.totals(seen.weights * values.to_numpy())

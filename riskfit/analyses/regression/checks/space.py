"""The check for a spatial pattern: whether neighbouring areas lie above or below the fit together."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.next_family import without_spread
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.checks.scores import RowScores
from riskfit.analyses.regression.groups.outliers import posterior_centres
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.findings import Finding
from riskfit.model.areas import has_one_row_each, is_of_areas, row_areas, spatial_term
from riskfit.model.formula import editing
from riskfit.model.neighbours import Neighbours
from riskfit.wording import listed

_FEWEST_PAIRS = 10
# A map of a few dozen areas gives weak evidence, and a pattern that is missed gives false effects.
_FALSE_ALARMS = 0.01
# A study keeps its spatial term on evidence this weak, since the term costs little.
_SUSPICION = 0.05
# The smallest correlation between neighbours that matters.
_LEAST_CORRELATION = 0.03
# In SDs. Two wild areas that happen to touch are no pattern.
_WILDEST = 3


def moran(values: Floats, neighbours: Neighbours) -> tuple[float, float]:
    """Returns Moran's I and its one-sided p-value. An area whose value is NaN takes no part."""
    is_known = ~np.isnan(values)
    linked = neighbours.adjacency()[is_known][:, is_known]
    if (pairs := linked.nnz / 2) < _FEWEST_PAIRS or not (sd := values[is_known].std()) > 0:
        return 0.0, 1.0
    z = ((values[is_known] - values[is_known].mean()) / sd).clip(-_WILDEST, _WILDEST)
    z, n = (z - z.mean()) / z.std(), len(z)
    agreement = z @ linked @ z / 2 / pairs
    # The variance over all ways of dealing the values to the areas (Cliff and Ord 1981).
    s0, s1, s2 = 2 * pairs, 4 * pairs, 4 * (linked.sum(axis=1) ** 2).sum()
    moment = n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * s0**2)
    moment -= (z**4).mean() * ((n * n - n) * s1 - 2 * n * s2 + 6 * s0**2)
    shuffled = moment / ((n - 1) * (n - 2) * (n - 3) * s0**2) - 1 / (n - 1) ** 2
    # Where the areas that scatter most lie together, as towns do, it is larger than that.
    if not (variance := max(shuffled, z**2 @ linked @ z**2 / 2 / pairs**2)) > 0 or not shuffled > 1e-12:
        return 0.0, 1.0
    # Triangles of neighbours skew it, and so do skewed values. It is taken as a chi-squared variable.
    third = (linked @ linked * linked).sum() + pairs * (z**3).mean() ** 2
    degrees = 8 * pairs**3 / max(third, 1e-3 * pairs) ** 2
    excess = (agreement + 1 / (n - 1)) / np.sqrt(variance)
    return float(agreement), float(chdtrc(degrees, max(degrees + excess * np.sqrt(2 * degrees), 0)))


def _group_effects(model: CheckedModel, areas: Ints, count: int, draws: Draws) -> Floats | None:
    """Each area's mean effect, if a group has a level for each area. `areas` holds those of the rows."""
    design, is_placed = model.design, areas >= 0
    for grouping, term, columns in zip(
        design.recipes[0].groupings,
        design.layout.predictors[0].groups,
        model.observations.matrices.predictors[0].groups,
        strict=True,
    ):
        area, level = np.unique(np.stack([areas, columns.level])[:, is_placed], axis=1)
        if grouping.intercept and len(area) == len(np.unique(area)) == len(np.unique(level)):
            centres = posterior_centres(design.layout, draws.of)
            effects = np.hstack([centres(names) for names in term.effects])
            # With slopes, a level's intercept alone may be far from any of its rows.
            values = np.full(count, np.nan)
            values[area] = effects[level] @ columns.values.mean(axis=0)
            return values
    return None


def _area_errors(areas: Ints, count: int, scored: RowScores) -> Floats:
    """The effect that each area would be given if areas differed without any pattern."""
    is_placed = areas >= 0
    scores, information = (
        np.bincount(areas[is_placed], each[is_placed], count)
        for each in (scored.observed["mu"], scored.information["mu", "mu"])
    )
    between = max((scores**2 - information).sum() / ((information**2).sum() or np.inf), 0)
    return np.where(information > 0, scores / (1 + between * information), np.nan)


def _remedy(model: CheckedModel, neighbours: Neighbours) -> Remedy:
    term, formula = spatial_term(neighbours), model.design.spec.formula
    for grouping in model.design.recipes[0].groupings:
        if is_of_areas(grouping, neighbours):
            formula = editing.without_group_intercept(formula, remedies.group_text(grouping))
    changes: dict[str, Any] = {"formula": editing.with_terms(formula, [term]), "priors": model.priors_by_term}
    action, areas = f"adds {term}", row_areas(neighbours, model.table)[model.observations.rows]
    if (areas < 0).any():
        action, changes["missing"] = f"{action} and leaves out rows that lack a value", "drop"
    if has_one_row_each(areas[areas >= 0], model.observations.weights[areas >= 0]) and (
        narrower := without_spread(model, **changes)
    ):
        return Remedy(f"{action}. That allows for the extra spread, so it {narrower.action}", narrower.model)
    return Remedy(action, model.changed(**changes))


def spatial_findings(
    model: CheckedModel, sample: Sample, scored: RowScores, draws: Draws
) -> tuple[list[Finding], list[Finding]]:
    """Returns any finding, and any suspicion: a pattern on evidence too weak to show a reader."""
    design = model.design
    if not (design.spec.neighbours or design.spec.grid or design.neighbours) or not (
        neighbours := design.areas
    ):
        return [], []
    # A spatial term has taken the pattern up, and a coefficient for each area leaves nothing to test.
    if any(term.is_over_areas for term in design.layout.predictors[0].penalised) or any(
        set(term.columns) == set(neighbours.columns)
        and all(design.variables[key].levels for key in term.variables)
        for term in design.recipes[0].terms
    ):
        return [], []
    areas, count = row_areas(neighbours, model.table), len(neighbours.areas)
    values = _group_effects(model, areas[model.observations.rows], count, draws)
    correlation, chance = moran(
        _area_errors(areas[sample.rows], count, scored) if values is None else values, neighbours
    )
    if chance > _SUSPICION or correlation < _LEAST_CORRELATION:
        return [], []
    detail = (
        f"Neighbouring {'cells' if neighbours.grid else 'areas'} of {listed(neighbours.columns)} lie above "
        f"or below the fit together: their correlation (Moran's I) is {min(correlation, 0.99):.2f}. The "
        "model takes them to be unrelated, so it is too sure of any predictor that also changes across the "
        "map, and its figures for small areas are too rough."
    )
    found = [finding("spatial_pattern", detail, _remedy(model, neighbours))]
    return (found, []) if chance <= _FALSE_ALARMS else ([], found)

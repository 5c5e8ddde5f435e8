"""Finds the subgroups among which an interaction makes an effect differ materially."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from riskfit.analyses.regression.effects.bands import bands
from riskfit.analyses.regression.effects.effects import Effect, EffectPlan, split_effects
from riskfit.analyses.regression.effects.predictors import moderators
from riskfit.analyses.regression.predictions.totals import Grouping
from riskfit.posterior.estimates import Estimate

_MOST_SPLITS, _MOST_SUBGROUPS = 3, 24
# Two effects differ materially if one is less than this share of the other, or has the opposite sign.
_MATERIAL_SHARE = 2 / 3


def splits(plan: EffectPlan) -> list[EffectPlan]:
    """Returns the plan split by the other columns of each interaction, with a number cut into thirds."""
    asked = plan.scenario
    design, chosen = asked.fitted.design, asked.subgroups
    products = [each.sources for each in asked.followers if len(each.sources) > 1]
    moved = {asked.variable.name, *(each.column for each in asked.followers)}
    candidates = (
        tuple(name for name in names if name not in moved)
        for names in (*moderators(design, asked.variable.name), *products)
    )
    found: list[EffectPlan] = []
    for names in filter(None, dict.fromkeys(candidates)):
        most_ranges = 3 if len(names) == 1 else 2
        parts = [
            bands(design, chosen.rows.table.get_column(name), chosen.weights, most_ranges) for name in names
        ]
        cells, group = np.unique(
            np.column_stack([each.member for each in parts]), axis=0, return_inverse=True
        )
        if 1 < len(cells) <= _MOST_SUBGROUPS and len(found) < _MOST_SPLITS:
            keys = [
                {name: part.names[at] for name, part, at in zip(names, parts, cell, strict=True)}
                for cell in cells
            ]
            found.append(split_effects(plan, replace(chosen, grouping=Grouping(keys, group.ravel()))))
    return found


@np.errstate(all="ignore")
def _gap(one: Estimate | None, other: Estimate | None, is_ratio: bool) -> tuple[float, bool] | None:
    """Returns how many SDs apart two effects are, taken as independent, and whether that is material."""
    if one is None or other is None:
        return None
    centres, sds = np.array([[one.median, other.median], [one.sd, other.sd]], dtype=float)
    if is_ratio:
        centres, sds = np.log(centres), sds / centres
    gap, sd = np.ptp(centres), np.hypot(*sds)
    if not sd > 0:
        return None
    return float(gap / sd), bool(gap > (1 - _MATERIAL_SHARE) * np.abs(centres).max())


def disagreement(subgroups: Sequence[Effect]) -> float:
    """Returns the clearest material gap between two subgroups' effects in SDs, or zero if there is none.

    A gap must be clear as a difference and as a ratio, since one of those figures fits all where it is not.
    """
    ordered = sorted(subgroups, key=lambda each: each.difference.median or 0)
    half, count = _MOST_SUBGROUPS // 2, len(subgroups)
    needed, largest = -ndtri(0.05 / max(count * (count - 1), 2)), 0.0
    for one, other in combinations(ordered if count <= 2 * half else ordered[:half] + ordered[-half:], 2):
        both = _gap(one.difference, other.difference, False), _gap(one.ratio, other.ratio, True)
        gaps = list(filter(None, both))
        if (
            gaps
            and any(is_material for _, is_material in gaps)
            and (sds := min(sds for sds, _ in gaps)) > needed
        ):
            largest = max(largest, sds)
    return largest

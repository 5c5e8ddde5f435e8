"""A study over areas. Its models all have a spatial term, and the best is then held against one without."""

from dataclasses import replace

import polars as pl

from riskfit.analyses.study.choice import Choice, choose, contenders, cross_validated, doubted_fits, unbeaten
from riskfit.analyses.study.fits import Candidate, Children, ScoredFit
from riskfit.analyses.study.plan import Plan, build_plan, left_out
from riskfit.analyses.study.search import SearchHistory
from riskfit.analyses.study.spec import StudySpec
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import quoted_name, source
from riskfit.model.areas import ONE_KIND_OF_AREA, grid_neighbours, match_neighbours, spatial_term
from riskfit.model.families import FAMILIES
from riskfit.model.formula import editing
from riskfit.model.neighbours import Neighbours
from riskfit.wording import quoted

_FOLDS = 5


def study_areas(table: pl.DataFrame, spec: StudySpec, given: pl.DataFrame | None) -> Neighbours | None:
    if given is None:
        return grid_neighbours(table, spec.grid) if spec.grid else None
    if spec.grid:
        raise InputError("bad_option", ONE_KIND_OF_AREA, "/grid")
    measures = [each for each in (spec.outcome, spec.trials, spec.exposure, spec.time) if each]
    return match_neighbours(given, table, [spec.group] if spec.group else [], measures)


def spatial_plan(table: pl.DataFrame, spec: StudySpec, areas: Neighbours) -> Plan:
    """A pattern that is left out passes for a bend or an interaction, so every model has the term."""
    is_the_area = areas.columns == (spec.group,)
    plan = build_plan(table, spec.model_copy(update={"group": None}) if is_the_area else spec)
    base = plan.base | spec.model_dump(include={"neighbours", "grid"}, exclude_none=True)
    base["formula"] = editing.with_terms(base["formula"], [spatial_term(areas)])
    findings = list(plan.findings)
    if is_the_area and plan.terms and table.height > len(areas.areas):
        detail = f"Slopes that vary by {quoted(spec.group)} were not tried, since its levels are the areas."
        findings.append(left_out(detail, "To try one, add (0 + x | area) to the recommended formula."))
    return replace(plan, base=base, findings=findings)


def _unrelated(spatial: ScoredFit, areas: Neighbours) -> Candidate:
    """The same model with an independent effect for each area, unless a row's own error is that already."""
    old, term = spatial.candidate, source(parse(spatial_term(areas)))
    family, formula = FAMILIES[old.model["family"]], old.model["formula"]
    has_spread = family.support in ("binary", "ordered") or any(e.role == "dispersion" for e in family.extras)
    if has_spread and len(spatial.score.elpd) <= len(areas.areas):
        formula = editing.without_term(formula, term)
    else:
        formula = editing.with_variables(
            formula, {term: f"(1 | {':'.join(map(quoted_name, areas.columns))})"}
        )
    return Candidate(old.structure, {**old.model, "formula": formula}, old.cures)


def _has_pattern(fit: ScoredFit) -> bool:
    return any(each.code == "spatial_pattern" for each in (*fit.faults, *fit.suspicions))


def choose_in_space(children: Children, found: SearchHistory, areas: Neighbours, time: str | None) -> Choice:
    """Scores the models on blocks of areas that they have not seen. The new rival is added to `found`."""
    fits = contenders(found.fits)
    fits = [choose(children, fits, time).chosen] if time else fits
    rival = _unrelated(unbeaten(fits)[0], areas)
    found.fit(children, [rival])
    unrelated = [fit for fit in found.fits if fit.candidate is rival]
    options = {"folds": _FOLDS, "blocks": True, "max_refits": 2 * _FOLDS}
    refits = (
        cross_validated(children, [*fits, *unrelated], "Blocks", **options) if [*fits[1:], *unrelated] else []
    )
    if not refits or len(scored := [fit for fit in refits if fit]) < len(refits):
        return choose(children, fits, time)
    # Blocks are hard for any model to predict, so a tie does not show that a pattern is harmless.
    return Choice(min(unbeaten(scored), key=_has_pattern), scored, "blocks", not doubted_fits(scored))

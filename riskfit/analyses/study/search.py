"""Fits a study's first models, and then the remedies that the checks of its best models call for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from riskfit.analyses.study.choice import contenders, current, leader, unbeaten
from riskfit.analyses.study.fits import DESIGN_FAULTS, Candidate, Children, ScoredFit, fit_of
from riskfit.analyses.study.plan import Plan, Pooling, Structure
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import children
from riskfit.jobs import Child
from riskfit.model.families import FAMILIES
from riskfit.posterior.comparison import clearly_leads

MOST_ROUNDS = 12
MOST_MODELS = 40


@dataclass(frozen=True)
class SearchHistory:
    tried: list[tuple[Candidate, Child]] = field(default_factory=list)
    fits: list[ScoredFit] = field(default_factory=list)  # those that have a score

    def untried(self, candidates: Iterator[Candidate]) -> list[Candidate]:
        known = [_model_key(each) for each, _ in self.tried]
        new = {_model_key(each): each for each in candidates if _model_key(each) not in known}
        return list(new.values())[: MOST_MODELS - len(self.tried)]


def _model_key(candidate: Candidate) -> object:
    """Returns a key that tells models apart, and ignores defaults that a finding's model spells out."""
    model = candidate.model
    formulas = {"mu": model["formula"], **model.get("parameter_formulas", {})}
    link = model.get("link") or FAMILIES[model["family"]].links[0]
    return model["family"], link, frozenset((name, parse(text)) for name, text in formulas.items())


def _cures(fit: ScoredFit) -> Iterator[Candidate]:
    old = fit.candidate
    # Weak evidence is weighed again once the plain faults are cured.
    for finding in [each for each in fit.faults if each.next_model] or fit.suspicions:
        if (new := finding.next_model) is None:
            continue
        # A model of other rows, or of another response or measure, has a score that compares with nothing.
        left_sides = {children(parse(model["formula"]))[0] for model in (old.model, new)}
        if (
            len(left_sides) > 1
            or FAMILIES[old.model["family"]].is_discrete != FAMILIES[new["family"]].is_discrete
        ):
            continue
        cured = Candidate(
            old.structure, {"kind": "regression", **new}, (*old.cures, finding.code), fit.job.id
        )
        # A pile of zeros looks like overdispersion too, so the plainer cure is tried beside the full one.
        base, family = FAMILIES[old.model["family"]], FAMILIES[new["family"]]
        for plainer in FAMILIES.values():
            if plainer.base is base and family.zeros != "plain" and plainer.extras[-1] == family.extras[-1]:
                yield replace(cured, model={**cured.model, "family": plainer.name})
        yield cured


def _cures_of_best(fits: Sequence[ScoredFit]) -> Iterator[Candidate]:
    yield from _cures(unbeaten(contenders(fits))[0])
    yield from _cures(leader(current(fits)))
    # A cure that does not help by itself may be a step towards one that does.
    if not any(fit.reproduces_means for fit in contenders(fits)):
        yield from _cures(max(fits, key=lambda fit: len(fit.candidate.cures)))


def _other_structures(plan: Plan, plain: ScoredFit, fits: Sequence[ScoredFit]) -> Iterator[Candidate]:
    """Tries the structures again from a remedied model, since a narrow family favours flexible ones."""

    def restructured(structure: Structure) -> Candidate:
        return Candidate(
            structure, plan.restructured(plain.candidate.model, structure), plain.candidate.cures
        )

    needs_groups = DESIGN_FAULTS.intersection(plain.candidate.cures) or any(
        "|" in text for text in plain.candidate.model.get("parameter_formulas", {}).values()
    )
    structures = [
        each
        for each in plan.structures
        if each.slopes or (each.pooling == Pooling.COMPLETE and not needs_groups)
    ]
    yield from map(restructured, structures)
    by_model = {_model_key(fit.candidate): fit for fit in fits}
    helpful = [
        each.slopes[0]
        for each in structures
        if each.slopes
        and (fit := by_model.get(_model_key(restructured(each))))
        and clearly_leads(fit.score, plain.score)
    ]
    if len(helpful) > 1:
        yield restructured(Structure(Pooling.PARTIAL, tuple(helpful)))


def _next_candidates(plan: Plan, found: SearchHistory) -> list[Candidate]:
    """Picks the next models. Varying intercepts come first, since they fit quickest and hide least."""
    if plain := [fit for fit in found.fits if fit.candidate.structure == Structure(Pooling.PARTIAL)]:
        best = unbeaten(contenders(plain))[0]
        if candidates := found.untried(_cures_of_best(plain)) or found.untried(
            _other_structures(plan, best, found.fits)
        ):
            return candidates
    return found.untried(_cures_of_best(found.fits)) if found.fits else []


def search(jobs: Children, plan: Plan) -> SearchHistory:
    candidates = [Candidate(each, plan.restructured(plan.base, each)) for each in plan.structures]
    found = SearchHistory()
    for _ in range(MOST_ROUNDS):
        ended = jobs.run("fitting", [(each.label, each.model) for each in candidates])
        found.tried.extend(zip(candidates, ended, strict=True))
        found.fits.extend(filter(None, map(fit_of, candidates, ended)))
        if not (candidates := _next_candidates(plan, found)):
            break
    return found

"""Fits a study's first models, and then the remedies that the checks of its best models call for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from typing import Any

import polars as pl

from riskfit.analyses.study.choice import contenders, current, leader, unbeaten
from riskfit.analyses.study.fits import GROUP_FAULTS, Candidate, Children, ScoredFit, fit_of
from riskfit.analyses.study.plan import Plan, Pooling, Structure
from riskfit.analyses.study.slopes import SlopeTest, can_be_screened, slope_tests, with_slopes
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import children
from riskfit.jobs import Child
from riskfit.model.families import FAMILIES
from riskfit.model.formula import editing
from riskfit.posterior.comparison import CLEAR_LEAD, clearly_leads, lead_of

MOST_ROUNDS = 12
MOST_MODELS = 40


@dataclass
class SearchHistory:
    tried: list[tuple[Candidate, Child]] = field(default_factory=list)
    fits: list[ScoredFit] = field(default_factory=list)  # those that have a score
    needed_slopes: Sequence[str] = ()

    @property
    def with_varying_intercepts(self) -> list[ScoredFit]:
        return [fit for fit in self.fits if fit.candidate.structure == Structure(Pooling.PARTIAL)]

    def fit(self, jobs: Children, candidates: Sequence[Candidate]) -> None:
        ended = jobs.run("fitting", [(each.label, each.model) for each in candidates])
        self.tried.extend(zip(candidates, ended, strict=True))
        self.fits.extend(filter(None, map(fit_of, candidates, ended)))
        self.need(self.needed_slopes)

    @property
    def best_plain(self) -> ScoredFit:
        return unbeaten(contenders(self.with_varying_intercepts))[0]

    @property
    def slopes_lead(self) -> bool:
        """Whether the scores alone call for slopes."""
        if not self.with_varying_intercepts:
            return True
        plain = self.best_plain.score
        return any(clearly_leads(fit.score, plain) for fit in self.fits if fit.candidate.structure.slopes)

    def need(self, slopes: Sequence[str]) -> None:
        """Marks each fit with those of the slopes that it lacks.

        Slopes that do not lead count only beside the cures, since they can soak up a fault and so hide it.
        """
        self.needed_slopes = slopes
        cures = set(self.best_plain.candidate.cures if slopes and not self.slopes_lead else ())
        for at, fit in enumerate(self.fits):
            own = fit.candidate.structure.slopes if cures <= set(fit.candidate.cures) else ()
            self.fits[at] = replace(fit, missing_slopes=tuple(each for each in slopes if each not in own))

    def untried(self, candidates: Iterator[Candidate]) -> list[Candidate]:
        known = [_model_key(each.model) for each, _ in self.tried]
        new = {_model_key(each.model): each for each in candidates if _model_key(each.model) not in known}
        return list(new.values())[: MOST_MODELS - len(self.tried)]


def _model_key(model: Mapping[str, Any]) -> tuple[str, str, object]:
    """Returns a key that tells models apart, and ignores defaults that a finding's model spells out."""
    link = model.get("link") or FAMILIES[model["family"]].links[0]
    return model["family"], link, frozenset((name, parse(text)) for name, text in _formulas(model).items())


def _formulas(model: Mapping[str, Any]) -> dict[str, str]:
    return {"mu": model["formula"], **model.get("parameter_formulas", {})}


def _is_comparable(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """A model of other rows, or of another response or measure, has a score that compares with nothing."""
    sorts = {
        (children(parse(each["formula"]))[0], FAMILIES[each["family"]].is_discrete) for each in (one, other)
    }
    return len(sorts) == 1


def _joined(
    old: Mapping[str, Any], one: Mapping[str, Any], other: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Adds to one cure of `old` the terms that another adds. Returns None where the two could clash."""
    before, formulas = _formulas(old), _formulas(one)
    for name, text in _formulas(other).items():
        start = before.get(name, "~ 1")
        added = editing.added_terms(start, text)
        if added == []:
            continue
        # Another family may well account for the spread or the zeros by itself.
        is_moot = name != "mu" and one["family"] != old["family"]
        own = editing.added_terms(start, formulas.get(name, start))
        if added is None or own is None or is_moot:
            return None
        formulas[name] = editing.with_terms(
            formulas.get(name, start), [each for each in added if each not in own]
        )
    return {**one, "formula": formulas.pop("mu"), "parameter_formulas": formulas}


def _cures(fit: ScoredFit) -> Iterator[Candidate]:
    """Each new family is tried, or else the first cure, with as many of the other cures as can join it."""
    old = fit.candidate
    # Weak evidence is weighed again once the plain faults are cured.
    found = [each for each in fit.faults if each.next_model] or fit.suspicions
    cures = [
        (each.code, new) for each in found if (new := each.next_model) and _is_comparable(old.model, new)
    ]
    of_terms = [cure for cure in cures if _model_key(cure[1])[:2] == _model_key(old.model)[:2]]
    for code, model in [cure for cure in cures if cure not in of_terms] or of_terms[:1]:
        codes = [code]
        for other_code, other in of_terms:
            if other_code != code and (joined := _joined(old.model, model, other)):
                model = joined
                codes.append(other_code)
        cured = Candidate(old.structure, {"kind": "regression", **model}, (*old.cures, *codes), fit.job.id)
        # A pile of zeros looks like overdispersion too, so the plainer cure is tried beside the full one.
        base, family = FAMILIES[old.model["family"]], FAMILIES[model["family"]]
        for plainer in FAMILIES.values():
            if plainer.base is base and family.zeros != "plain" and plainer.extras[-1] == family.extras[-1]:
                yield replace(cured, model={**cured.model, "family": plainer.name})
        yield cured


def _cures_of_best(fits: Sequence[ScoredFit]) -> Iterator[Candidate]:
    best = unbeaten(contenders(fits))[0]
    yield from _cures(best)
    if best.faults or clearly_leads(leader(current(fits)).score, best.score):
        yield from _cures(leader(current(fits)))
    # A cure that does not help by itself may be a step towards one that does.
    if not any(fit.reproduces_means for fit in contenders(fits)):
        yield from _cures(max(fits, key=lambda fit: len(fit.candidate.cures)))


def _cures_of_plain(found: SearchHistory) -> Iterator[Candidate]:
    """Strong slopes that are left out pass for extra zeros, whose models are the slowest of all to fit."""
    plain = found.best_plain
    is_explained = any(
        fit.candidate.structure.slopes
        and "excess_zeros" not in fit.candidate.cures
        and all(each.code != "excess_zeros" for each in (*fit.faults, *fit.suspicions))
        and clearly_leads(fit.score, plain.score)
        for fit in found.fits
    )
    cures = _cures_of_best(found.with_varying_intercepts)
    return (each for each in cures if not (is_explained and "excess_zeros" in each.cures))


def _other_structures(plan: Plan, found: SearchHistory) -> Iterator[Candidate]:
    """Tries the structures again from a remedied model, since a narrow family favours flexible ones."""
    plain, fits = found.best_plain, found.fits

    def restructured(structure: Structure) -> Candidate:
        return Candidate(
            structure, plan.restructured(plain.candidate.model, structure), plain.candidate.cures
        )

    model = plain.candidate.model
    needs_groups = GROUP_FAULTS.intersection(plain.candidate.cures) or any(
        "|" in text for text in model.get("parameter_formulas", {}).values()
    )
    # Complete pooling cannot be chosen. It shows what the groups add, which only a new family puts in doubt.
    is_compared = model["family"] != plan.base["family"] and not needs_groups
    first = {fit.candidate.structure: fit.score for fit in fits if not fit.candidate.cures}
    level = first.get(Structure(Pooling.PARTIAL))
    # A slope that was no help even to the plainest model will be none to a cured one.
    useless = [each for each, score in first.items() if level and lead_of(score, level)[0] < CLEAR_LEAD]
    structures = [
        each
        for each in plan.structures
        if (each.slopes and each not in useless) or (each.pooling == Pooling.COMPLETE and is_compared)
    ]
    yield from map(restructured, structures)
    by_model = {_model_key(fit.candidate.model): fit for fit in fits}
    helpful = [
        each.slopes[0]
        for each in structures
        if each.slopes
        and (fit := by_model.get(_model_key(restructured(each).model)))
        and clearly_leads(fit.score, plain.score)
    ]
    if wanted := tuple(each for each in plan.terms if each in (*helpful, *found.needed_slopes)):
        yield restructured(Structure(Pooling.PARTIAL, wanted))


def _afresh(plan: Plan, structure: Structure, fits: Sequence[ScoredFit]) -> Iterator[Candidate]:
    """Cures a model with slopes from its plainest form.

    Without its slopes a model seems to need a curve, a varying spread or more zeros, and must not keep those.
    """
    yield (plainest := Candidate(structure, plan.restructured(plan.base, structure)))
    line = dict[str | None, ScoredFit]()
    for fit in fits:
        if fit.candidate == plainest or fit.candidate.parent in line:
            line[fit.job.id] = fit
    if line:
        yield from _cures_of_best(list(line.values()))


def _next_candidates(
    plan: Plan, found: SearchHistory, tests_of: Callable[[str], Mapping[str, SlopeTest]]
) -> list[Candidate]:
    """Picks the next models. Varying intercepts come first, since they fit quickest and hide least."""
    if found.with_varying_intercepts:
        if candidates := found.untried(_cures_of_plain(found)):
            return candidates
        # Only now, since to the test a fault such as overdispersion looks like varying slopes.
        found.need([column for column, test in tests_of(found.best_plain.job.id).items() if test.is_needed])
        if candidates := found.untried(_other_structures(plan, found)):
            return candidates
    if not found.fits:
        return []
    structure = unbeaten(contenders(found.fits))[0].candidate.structure
    is_led = structure.slopes and found.slopes_lead
    afresh = found.untried(_afresh(plan, structure, found.fits)) if is_led else []
    return afresh or found.untried(_cures_of_best(found.fits))


def _first_candidates(plan: Plan, has_slopes: bool) -> list[Candidate]:
    structures = (each for each in plan.structures if bool(each.slopes) == has_slopes)
    return [Candidate(each, plan.restructured(plan.base, each)) for each in structures]


def search(jobs: Children, plan: Plan, table: pl.DataFrame) -> tuple[SearchHistory, Plan]:
    """Returns the plan too, without any slopes that were not worth fitting."""
    found, group, screened, likely = SearchHistory(), plan.spec.group, plan, list(plan.terms)

    @cache
    def tests_of(job: str) -> dict[str, SlopeTest]:
        return slope_tests(next(fit.job.results for fit in found.fits if fit.job.id == job), table, plan)

    plain, sloped = _first_candidates(plan, has_slopes=False), _first_candidates(plan, has_slopes=True)
    candidates = [*plain, *sloped]
    if group and sloped and can_be_screened(table.get_column(group)):
        # Slopes are slow to fit, so the plainer models go first and tell which are worth it.
        found.fit(jobs, plain)
        cures = []
        if partial := found.with_varying_intercepts:
            if later := jobs.models[len(plain) :]:
                # An earlier run made the test, and next asked for the slopes that passed it.
                # One that it asked for after a cure did not pass.
                passed = list(takewhile(lambda model: any(each.model == model for each in sloped), later))
                likely = [each.structure.slopes[0] for each in sloped if each.model in passed]
            else:
                likely = [column for column, test in tests_of(partial[0].job.id).items() if test.is_likely]
            screened = with_slopes(plan, likely)
            # Only extra zeros can be explained by the slopes, so other cures need not wait for them.
            if not (likely and "excess_zeros" in partial[0].codes):
                cures = found.untried(_cures_of_best(partial))
        candidates = [*_first_candidates(screened, has_slopes=True), *cures]
    for _ in range(MOST_ROUNDS):
        found.fit(jobs, candidates)
        if not (candidates := _next_candidates(screened, found, tests_of)):
            break
    return found, with_slopes(plan, [*likely, *found.needed_slopes])

"""`(x | g)`: effects for each level of a group, pooled by a normal or, with `gr()`, a Student t."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.errors import InputError
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import MAX_GROUP_TERMS, MAX_VARYING, Grouping, check_size
from riskfit.model.formula.terms import Side, Varying, term_label
from riskfit.model.layout import GroupTerm
from riskfit.model.matrices import PooledColumns
from riskfit.model.moments import moments
from riskfit.model.priors import Register
from riskfit.model.terms import fixed
from riskfit.model.terms.term import NewEffects, Scope, group_key, seeded


def varying_names(grouping: Grouping) -> list[str]:
    slopes = [name for term in grouping.terms for name in term.coefficients]
    return ["Intercept", *slopes] if grouping.intercept else slopes


def size(grouping: Grouping) -> int:
    """Counts the term's effects."""
    return len(grouping.levels) * len(varying_names(grouping))


def learn(side: Side, scope: Scope) -> tuple[Grouping, ...]:
    check_size(len(side.varying), MAX_GROUP_TERMS, "group terms in one formula", "Use fewer.")
    groupings = tuple(_grouping(varying, scope) for varying in side.varying)
    _refuse_repeats(groupings)
    return groupings


def _grouping(varying: Varying, scope: Scope) -> Grouping:
    name, keys = term_label(varying.group), tuple(group_key(part) for part in varying.group)
    _, levels = scope.members(keys)
    if len(levels) < 2:
        detail = f"The group '{name}' has one level, '{levels[0][:80]}', so nothing can vary between groups."
        raise InputError("single_group", f"{detail} Remove its term.")
    grouping = Grouping(
        name=name,
        variables=keys,
        columns=tuple(dict.fromkeys(column for key in keys for column in scope.variables[key].columns)),
        levels=tuple(levels),
        intercept=varying.intercept,
        terms=fixed.code_terms(varying.terms, varying.intercept, scope.variables),
        correlated=varying.correlated,
        distribution=varying.distribution,
    )
    advice = "For a factor f with many levels, write (1 | group:f) in place of (f | group)."
    check_size(len(varying_names(grouping)), MAX_VARYING, f"coefficients that vary by '{name}'", advice)
    return grouping


def _refuse_repeats(groupings: Sequence[Grouping]) -> None:
    seen = set()
    for grouping in groupings:
        parts = {frozenset(term.variables): term.label for term in grouping.terms}
        for variables, name in (
            {frozenset[str](): "Intercept"} if grouping.intercept else {}
        ).items() | parts.items():
            if (frozenset(grouping.variables), variables) in seen:
                raise InputError(
                    "duplicate_group_term",
                    f"'{name}' varies by '{grouping.name}' in two terms. Keep one: (x | g) includes "
                    "an intercept, which (0 + x | g) leaves out, and (1 | a/b) includes (1 | a).",
                )
            seen.add((frozenset(grouping.variables), variables))


def columns(grouping: Grouping, scope: Scope, allow_new: bool) -> PooledColumns:
    """Finds each row's level and values. New levels are numbered on from the trained ones."""
    level, new = scope.levels(grouping.variables, grouping.levels, allow_new)
    values = np.ones((len(level), int(grouping.intercept)))
    if grouping.terms:
        values = np.hstack([values, fixed.columns(grouping.terms, scope).toarray()])
    return PooledColumns(level, values, new)


def _slopes(grouping: Grouping, seen: PooledColumns) -> csr_array:
    slopes = seen.values[:, int(grouping.intercept) :]
    return csr_array(slopes if slopes.size else slopes.shape)


def lay_out(grouping: Grouping, seen: PooledColumns, register: Register, scale: Scale, tag: str) -> GroupTerm:
    spread = moments(_slopes(grouping, seen), register.weights)
    steps = defaults.column_steps(grouping.terms, register.variables, register.steps, spread)
    carriers = fixed.intercept_columns(grouping.terms, grouping.intercept)
    priors = defaults.sd_priors(scale, steps, spread, grouping.intercept, carriers)
    # As in `sd_site__zi_Intercept` and `r_site__zi[A,Intercept]`.
    group, owner = grouping.name, f"{grouping.name}_{tag}" if tag else grouping.name
    varying = varying_names(grouping)
    tagged = [f"{tag}_{name}"[1:] for name in varying]
    sds = [
        register.add(f"sd_{group}__{name}", [f"sd_{owner}", f"sd{tag}"], "positive", prior)
        for name, prior in zip(tagged, priors, strict=True)
    ]
    pairs = [(a, b) for j, b in enumerate(tagged) for a in tagged[:j]] if grouping.correlated else []
    correlations = [register.name(f"cor_{group}__{a}__{b}") for a, b in pairs]
    # One prior covers a whole matrix, so a correlation's own name is a key only where it is alone.
    keys = [*(correlations if len(correlations) == 1 else []), f"cor_{owner}", f"cor{tag}", "cor"]
    is_student = grouping.distribution == "student"
    return GroupTerm(
        group=group,
        levels=grouping.levels,
        sds=tuple(sds),
        correlations=tuple(correlations),
        lkj=(register.prior(keys, "correlation", defaults.LKJ) if pairs else defaults.LKJ).arguments[0],
        effects=tuple(
            tuple(register.name(f"r_{owner}[{level},{name}]") for level in grouping.levels)
            for name in varying
        ),
        df=register.add(f"df_{owner}", [f"df{tag}", "df"], "positive", defaults.DF) if is_student else None,
    )


def correlation_matrices(term: GroupTerm, read: DrawReader) -> Floats:
    """Returns draws × coefficients × coefficients, for a term that has correlations."""
    pairs, (below, above) = read(term.correlations).T, np.tril_indices(len(term.sds), -1)
    matrices = np.tile(np.eye(len(term.sds)), (len(pairs), 1, 1))
    matrices[:, below, above] = matrices[:, above, below] = pairs
    return matrices


def covariance_roots(term: GroupTerm, read: DrawReader) -> Floats:
    """coefficients × coefficients × draws: for each draw, a matrix A whose A A' is the scale matrix."""
    sds = read([sd.name for sd in term.sds])
    if not term.correlations:
        return np.eye(len(sds))[:, :, None] * sds
    # Unlike a Cholesky factor, this survives a correlation that rounds to 1.
    values, vectors = np.linalg.eigh(correlation_matrices(term, read))
    return sds[:, None] * (vectors * np.sqrt(values.clip(0))[:, None]).transpose(1, 2, 0)


def new_level_effects(term: GroupTerm, given: PooledColumns, read: DrawReader, seed: int) -> NewEffects:
    """For a chunk of rows, what their new groups add to the linear predictor: rows × draws.

    A group's effects follow from the seed, the term and its label alone. So they are the same in any batch,
    and can be drawn again for each chunk and not kept.
    """
    roots, df = covariance_roots(term, read), read([term.df.name])[0] if term.df else None

    def of_group(label: str) -> Floats:
        rng = seeded(seed, term.sds[0].name, label)
        noise = rng.standard_normal(roots.shape[1:])
        if df is not None:
            noise *= np.sqrt(df / rng.chisquare(df))
        return (roots * noise).sum(axis=1)

    def of_rows(rows: slice) -> Floats:
        new, values = given.level[rows] - len(term.levels), given.values[rows]
        added = np.zeros((len(new), roots.shape[2]))
        for level in np.unique(new[new >= 0]):
            members = new == level
            added[members] = (values[members, :, None] * of_group(given.new_levels[level])).sum(axis=1)
        return added

    return of_rows

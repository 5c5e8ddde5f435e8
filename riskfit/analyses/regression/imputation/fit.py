"""Fits a regression with gaps by turns: draws the parameters given the values, then the values given those.

This is data augmentation (Tanner and Wong 1987), so the fits that it keeps are those that it needs anyway.
"""

from bisect import bisect
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskfit.analyses.regression.free_scale import free_links
from riskfit.analyses.regression.imputation.antithetic import opposite_point
from riskfit.analyses.regression.imputation.columns import (
    Column,
    expressions_of,
    log_odds,
    offsets_of,
    with_any_gap,
)
from riskfit.analyses.regression.imputation.imputer import Imputer
from riskfit.analyses.regression.imputation.pooling import Pool, Pooled
from riskfit.analyses.regression.result import Fit
from riskfit.arrays import Bools, Floats, log_sum_exp
from riskfit.draws import Draws
from riskfit.engine.fit import Sampled, fit
from riskfit.engine.refit import Refits
from riskfit.errors import InputError
from riskfit.expressions.tree import names_in
from riskfit.findings import Finding
from riskfit.jobs import Progress, Sampler
from riskfit.model.build import Built, build_design
from riskfit.model.design import Design, Variable
from riskfit.model.encoding import observe
from riskfit.model.gaps import are_defined, first_filling
from riskfit.model.rows import Rows, rows_of
from riskfit.posterior.chunks import meanwhile, reporting, tell
from riskfit.posterior.imputations import Imputations
from riskfit.wording import listed

_FIRST_SWEEPS, _TILTED_SWEEPS = 3, 4
_FEWEST_DRAWS, _FIRST_DRAWS = 200, 60
# In the first fit, rows whose gaps were filled at random count for this much times the share that is whole.
# Where they are many they would otherwise blur it, and just there the chain is slow to recover.
_FIRST_WEIGHT, _LEAST_WHOLE = 0.02, 0.1
_MOST_SETTLING, _SETTLING_SHARE = 40, 0.15
# Where nearly all is missing each imputation is like the last, and only one round in so many is kept.
_SPACINGS, _ROUND_SHARE = (1, 2, 4, 12), 0.8
# Of a column's values. A slow chain's spread is too small, so these shares are a surer sign than it is.
# Past each of the second pair, the next spacing comes first.
_MOSTLY_MISSING, _NEARLY_ALL_MISSING = 2 / 3, (0.88, 0.93)
_MOST_VALUES = 200_000_000
_MUCH_OWED = 0.4


def _fitted_rows(built: Built, table: pl.DataFrame) -> Rows:
    rows = rows_of(table, built.design.types, {})
    return rows.where(np.isin(rows.positions, built.observations.rows))


def _first_filling(built: Built, rows: Rows, columns: list[Column]) -> pl.DataFrame:
    gaps = {each.name: each.gaps for each in columns}
    return first_filling(rows, gaps, expressions_of(built.design), offsets_of(built.design)).table


def _shifted(design: Design, table: pl.DataFrame, columns: list[Column]) -> pl.DataFrame:
    """A value for which a term would be undefined stops at the end of the column's range."""
    for column in columns:
        if isinstance(amount := design.spec.missing_shift.get(column.name), float):
            own = [node for node in expressions_of(design) if column.name in names_in(node)]
            plain = table.get_column(column.name).to_numpy().astype(float)
            moved = plain + column.gaps * amount
            for fallback in (moved.clip(column.values[column.barred], column.values[-1]), plain):
                is_defined = are_defined(own, table.with_columns(pl.Series(column.name, moved)))
                moved = np.where(is_defined | ~column.gaps, moved, fallback)
            table = table.with_columns(pl.Series(column.name, moved))
    return table


def check_imputation(built: Built, columns: list[Column], sampler: Sampler) -> None:
    spec, lacking = built.design.spec, with_any_gap(columns)
    if (values := int(lacking.sum()) * (len(columns) + 1) * spec.imputations) > _MOST_VALUES:
        detail = f"The imputations would hold {values:,} values, and the limit is {_MOST_VALUES:,}."
        raise InputError("cannot_impute", f"{detail} Ask for fewer, or use fewer columns.", "/imputations")
    if sampler.draws < 5 * spec.imputations:
        detail = f"{spec.imputations} imputations need `sampler.draws` of at least {5 * spec.imputations}."
        raise InputError("too_few_draws", detail, "/imputations")


@dataclass
class _Chain:
    built: Built
    imputer: Imputer
    gappy: set[str]
    seed: int
    progress: Progress
    done: float = 0
    rounds: int = 0

    def __post_init__(self) -> None:
        self.design = self.built.design
        self._refits = Refits(self.design.layout)
        self._point: Draws | None = None
        self.random = np.random.default_rng([self.seed, 2])

    def fork(self) -> "_Chain":
        """Returns a chain that goes its own way from here."""
        other = copy(self)
        other.imputer, [other.random] = self.imputer.fork(), self.random.spawn(1)
        other.seed, other._refits = int(other.random.integers(2**31)), copy(self._refits)
        return other

    def _follows_values(self, variable: Variable) -> bool:
        return bool(variable.means and self.gappy.intersection(variable.columns))

    def design_for(self, table: pl.DataFrame) -> Design:
        """A group's mean of an imputed column follows the imputed values. All else stays as it was learnt."""
        design = self.built.design
        known = {key: each for key, each in design.variables.items() if not self._follows_values(each)}
        if len(known) == len(design.variables):
            return design
        learnt = build_design(
            table,
            design.spec.model_copy(update={"prior_only": True, "missing_shift": {}}),
            known,
            design.areas,
        )
        return design.model_copy(update={"variables": learnt.design.variables})

    def _seed(self) -> int:
        return int(np.random.SeedSequence([self.seed, self.rounds]).generate_state(1)[0])

    def sample(self, draws: int = _FEWEST_DRAWS) -> tuple[Sampled, Floats]:
        """Fits the present values, and returns the draws and their R-hats."""
        if any(map(self._follows_values, self.design.variables.values())):
            self.design = self.design_for(self.imputer.completed())
        seen = self.imputer.observations(self.design)
        fitted = self._refits.sample(seen, self._seed(), draws, self._report)
        self.draws = fitted[0].draws
        return fitted

    def sample_aside(self, refits: Refits, table: pl.DataFrame, draws: int) -> tuple[Sampled, Floats]:
        return refits.sample(observe(self.design_for(table), table), self._seed(), draws, self._report)

    def _report(self, *_: object) -> None:
        self.progress("imputing", self.done)

    def refill(self) -> tuple[Draws, Floats]:
        """Draws the gaps' values under one draw from the last fit. Returns that, and the densities."""
        self._report()
        self.rounds += 1
        last = self._point if self.rounds > _FIRST_SWEEPS + 1 else None
        self._point = opposite_point(self.design.layout, self.draws, last)
        return self._point, self.imputer.sweep(self.design, self._point, self.random)

    def advance(self, sweeps: int = 1) -> None:
        for _ in range(sweeps):
            self.refill()
        self.sample()

    def settle(self, factors: Floats) -> bool:
        """Runs until the estimates have stopped drifting, and for longer if that was slow."""
        names, history, left = list(free_links(self.design.layout)), [], None
        seen = self.built.observations
        seen = replace(seen, weights=seen.weights * factors)
        sampler = Sampler.model_construct(seed=self.seed, chains=1, draws=_FIRST_DRAWS)
        first, _ = fit(self.design.layout, seen, sampler, progress=self._report, is_enough=lambda *_: True)
        self.draws = first.draws
        for number in range(_MOST_SETTLING):
            self.advance(1 if number else _FIRST_SWEEPS)
            history.append((values := self.draws.of(names)).mean(axis=1))
            self.done = _SETTLING_SHARE * (1 - 0.7**number)
            by_chance = (1.5 + np.sqrt(2 * np.log(len(names) + 1))) * values.std(axis=1)
            if left is None and number > 1 and (np.abs(history[-1] - history[-3]) <= by_chance).all():
                left = number + (number - 1) // 2
            if left is not None and number >= left:
                break
        return left is not None


def _owed_findings(design: Design, pooled: Pooled, has_settled: bool) -> Iterator[Finding]:
    owed = dict(zip(pooled.sampled.draws.names, np.nan_to_num(pooled.owed).tolist(), strict=True))
    names = sorted(free_links(design.layout), key=lambda name: -owed[name])
    names = [name for name in names if "Intercept" not in name or name.startswith("sd")] or names
    shares = listed([f"{owed[name]:.0%} for {name}" for name in names[:3]], quote=False)
    is_much = owed[names[0]] > _MUCH_OWED or not has_settled
    yield Finding(
        code="owed_to_gaps",
        severity="warning" if is_much else "info",
        detail=f"The share of an interval's width that is owed to the gaps is at most {shares}."
        + ("" if has_settled else " The estimates were still drifting when the imputations were taken."),
        advice="So much is missing that the answer leans on the imputations. Set `imputations` to 100, and "
        "above all look for the missing values."
        if is_much
        else "Finding the missing values would narrow the intervals so far. The summary has every share.",
    )


@dataclass(frozen=True)
class _Kept:
    pool: Pool
    first: pl.DataFrame  # the first imputation's rows
    values: list[list[pl.Series]]  # imputations × columns, in the rows that have gaps
    densities: Floats  # of each row's outcome, given only its known values


def _imputations(
    chain: _Chain, columns: list[Column], length: int, spacing: int
) -> Iterator[tuple[pl.DataFrame, tuple[Sampled, Floats], Floats]]:
    """Yields each imputation's rows, their fit of so many draws, and the densities."""
    design, aside = chain.built.design, np.random.default_rng([chain.seed, 4])
    tilts = {each.name: tilt for each in columns if (tilt := log_odds(design, each)).any()}
    shifted = Refits(design.layout)
    while True:
        for _ in range(spacing - 1):
            chain.advance()
        point, densities = chain.refill()
        kept = chain.imputer.completed()
        # The chain must not see a shift, or each round would add to the last. So copies take that.
        if tilts:
            tilted, point = chain.imputer.fork(), Draws(point.names, point.values.copy())
            for _ in range(_TILTED_SWEEPS):
                tilted.sweep(chain.design, point, aside, tilts)
            kept = tilted.completed()
        fitted = chain.sample(length)
        if design.spec.missing_shift:
            fitted = chain.sample_aside(shifted, kept := _shifted(design, kept, columns), length)
        yield kept, fitted, densities


def _keep(chain: _Chain, columns: list[Column], lacking: Bools, sampler: Sampler, spacing: int) -> _Kept:
    """Two chains set out from one place, so that one imputes while the other's sampler runs.

    One numbers its imputations up from the middle and the other down, so together they are as one chain.
    """
    design, places = chain.built.design, pl.Series(np.flatnonzero(lacking))
    count, start = design.spec.imputations, chain.done
    length = max(-(-sampler.draws // count) * sampler.chains, _FEWEST_DRAWS)
    pool, firsts = Pool(design.layout, chain.draws, sampler, count, spacing), list[pl.DataFrame]()
    values: list[list[pl.Series]] = [[] for _ in range(count)]

    def run(own: _Chain, numbers: range) -> Floats:
        totals = list[Floats]()
        for number, (kept, fitted, densities) in zip(
            numbers, _imputations(own, columns, length, spacing), strict=False
        ):
            pool.add(number, *fitted)
            totals = [log_sum_exp(np.stack([*totals, densities]))]
            values[number] = [kept.get_column(each.name).alias("")[places] for each in columns]
            firsts.extend([] if number else [kept])
            own.done = start + _ROUND_SHARE * (1 - start) * (numbers.index(number) + 1) / len(numbers)
        return totals[0]

    other = chain.fork()
    other.progress = lambda *_: tell(0)  # which stops it if the job ends
    with meanwhile(lambda: run(other, range(count // 2)[::-1])) as wait:
        totals = run(chain, range(count // 2, count))
        with reporting(chain.progress, "imputing", chain.done, chain.done):
            totals = log_sum_exp(np.stack([totals, wait()]))
    return _Kept(pool, firsts[0], values, totals - np.log(count))


def fit_imputed(
    built: Built, table: pl.DataFrame, columns: list[Column], sampler: Sampler, progress: Progress
) -> Fit:
    rows, lacking = _fitted_rows(built, table), with_any_gap(columns)
    imputer = Imputer(built, rows.table, _first_filling(built, rows, columns), columns)
    chain = _Chain(built, imputer, {each.name for each in columns}, sampler.seed, progress)
    has_settled = chain.settle(np.where(lacking, _FIRST_WEIGHT * max(1 - lacking.mean(), _LEAST_WHOLE), 1))
    for spacing in _SPACINGS[bisect(_NEARLY_ALL_MISSING, imputer.most_missing) :]:
        kept = _keep(chain, columns, lacking, sampler, spacing)
        if is_mixed := kept.pool.is_mixed():
            break

    is_slow = imputer.has_traits or imputer.most_missing > _MOSTLY_MISSING
    pooled, design = kept.pool.pooled(is_slow), chain.design_for(kept.first)
    by_column = {
        column.name: pl.concat(own).set(pl.Series(np.tile(~column.gaps[lacking], len(own))), None)
        for column, *own in zip(columns, *kept.values, strict=True)
    }
    findings = (*built.findings, *_owed_findings(design, pooled, is_mixed and (has_settled or spacing > 1)))
    return Fit(
        Built(design, replace(observe(design, kept.first), rows=rows.positions), findings),
        pooled.sampled,
        pooled.convergence,
        imputations=Imputations(rows.positions[lacking], by_column, pooled.imputation),
        owed=pooled.owed,
        densities=kept.densities,
    )

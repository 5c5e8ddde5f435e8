"""Fits a regression with gaps by turns: draws the parameters given the values, then the values given those.

This is data augmentation (Tanner and Wong 1987), so the fits that it keeps are those that it needs anyway.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskfit.analyses.regression.free_scale import free_links
from riskfit.analyses.regression.imputation.columns import Column, expressions_of, log_odds
from riskfit.analyses.regression.imputation.imputer import Imputer
from riskfit.analyses.regression.imputation.pooling import Pool, Pooled
from riskfit.analyses.regression.result import Fit
from riskfit.arrays import Bools, Floats, log_sum_exp
from riskfit.draws import Draws
from riskfit.engine.fit import Sampled, fit
from riskfit.engine.program import Program
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.findings import Finding
from riskfit.jobs import Progress, Sampler
from riskfit.model.build import Built, build_design
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.gaps import are_defined, first_filling
from riskfit.model.rows import Rows, rows_of
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.imputations import Imputations
from riskfit.wording import listed

_FIRST_SWEEPS, _TILTED_SWEEPS = 3, 4
_FEWEST_DRAWS, _PASSING_DRAWS = 200, 60
# In the first fit, the rows whose gaps were filled at random count for this much.
_FIRST_WEIGHT = 0.02
_MOST_SETTLING, _SETTLING_SHARE = 40, 0.15
# Where much is missing each imputation is like the last, and the chain is run again with rounds between them.
_SPACINGS, _MOST_CORRELATION, _ROUND_SHARE = (1, 4, 12), 0.9, 0.8
_MOST_VALUES = 200_000_000
_MUCH_OWED = 0.4


def _fitted_rows(built: Built, table: pl.DataFrame) -> Rows:
    rows = rows_of(table, built.design.types, {})
    return rows.where(np.isin(rows.positions, built.observations.rows))


def _first_filling(built: Built, rows: Rows, columns: list[Column]) -> pl.DataFrame:
    offsets = [parse(text) for recipe in built.design.recipes for text in recipe.offsets]
    gaps = {each.name: each.gaps for each in columns}
    return first_filling(rows, gaps, expressions_of(built.design), offsets).table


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
    spec, lacking = built.design.spec, np.any([each.gaps for each in columns], axis=0)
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
        self._like: Program | None = None
        self.random = np.random.default_rng([self.seed, 2])

    def design_for(self, table: pl.DataFrame) -> Design:
        """A group's mean of an imputed column follows the imputed values. All else stays as it was learnt."""
        design = self.built.design
        known = {
            key: each
            for key, each in design.variables.items()
            if not (each.means and self.gappy.intersection(each.columns))
        }
        if len(known) == len(design.variables):
            return design
        learnt = build_design(
            table,
            design.spec.model_copy(update={"prior_only": True, "missing_shift": {}}),
            known,
            design.areas,
        )
        return design.model_copy(update={"variables": learnt.design.variables})

    def sample(
        self, table: pl.DataFrame, draws: int | None = None, factors: Floats | float = 1
    ) -> tuple[Sampled, Convergence]:
        """Runs one chain, whose halves must agree if it has `draws` to keep."""
        self.design = self.design_for(table)
        seen = observe(self.design, table)
        seed = int(np.random.SeedSequence([self.seed, self.rounds]).generate_state(1)[0])
        seen = replace(seen, weights=seen.weights * factors)
        fitted = fit(
            self.design.layout,
            seen,
            Sampler.model_construct(seed=seed, chains=1, draws=draws or _PASSING_DRAWS),
            progress=lambda *_: self.progress("imputing", self.done),
            like=self._like,
            is_enough=Convergence.is_roughly_mixed if draws else lambda *_: True,
        )
        self.draws = fitted[0].draws
        self._like = fitted[0].program if draws and not fitted[0].retries else None
        return fitted

    def refill(self) -> tuple[Draws, Floats]:
        """Draws the gaps' values under the last fit's last draw. Returns that, and the densities."""
        self.rounds += 1
        last = np.concatenate([part[:, -1:, -1:] for part in self.draws.parts], dtype=float)
        point = Draws(self.draws.names, last)
        return point, self.imputer.sweep(self.design, point, self.random)

    def advance(self, sweeps: int = 1) -> None:
        for _ in range(sweeps):
            self.refill()
        self.sample(self.imputer.completed())

    def settle(self, factors: Floats) -> bool:
        """Runs until the estimates have stopped drifting, and for longer if that was slow."""
        names, history, left = list(free_links(self.design.layout)), [], None
        self.sample(self.imputer.completed(), factors=factors)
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


def _keep(chain: _Chain, columns: list[Column], lacking: Bools, sampler: Sampler, spacing: int) -> _Kept:
    design, imputer = chain.built.design, chain.imputer
    count, places = design.spec.imputations, pl.Series(np.flatnonzero(lacking))
    tilts = {each.name: tilt for each in columns if (tilt := log_odds(design, each)).any()}
    length = max(-(-sampler.draws // count) * sampler.chains, _FEWEST_DRAWS)
    pool, values, totals = Pool(design.layout, sampler, count, spacing), [], list[Floats]()
    aside, start = np.random.default_rng([sampler.seed, 4]), chain.done
    for number in range(count):
        chain.done = start + _ROUND_SHARE * (1 - start) * number / count
        for _ in range(spacing - 1):
            chain.advance()
        point, densities = chain.refill()
        totals = [log_sum_exp(np.stack([*totals, densities]))]
        kept = plain = imputer.completed()
        if tilts:
            state = imputer.state()
            for _ in range(_TILTED_SWEEPS):
                imputer.sweep(chain.design, point, aside, tilts)
            kept = imputer.completed()
            imputer.restore(state)
        kept = _shifted(design, kept, columns)
        fitted = chain.sample(plain, length)
        if design.spec.missing_shift:
            # The chain must not see the shift, or each round would add to the last. So a copy fits that.
            fitted = replace(chain).sample(kept, length)
        pool.add(*fitted)
        values.append([kept.get_column(each.name).alias("").gather(places) for each in columns])
        if not number:
            first = kept
    return _Kept(pool, first, values, totals[0] - np.log(count))


def fit_imputed(
    built: Built, table: pl.DataFrame, columns: list[Column], sampler: Sampler, progress: Progress
) -> Fit:
    rows, lacking = _fitted_rows(built, table), np.any([each.gaps for each in columns], axis=0)
    imputer = Imputer(built, rows.table, _first_filling(built, rows, columns), columns)
    chain = _Chain(built, imputer, {each.name for each in columns}, sampler.seed, progress)
    has_settled = chain.settle(np.where(lacking, _FIRST_WEIGHT, 1))
    for spacing in _SPACINGS[imputer.has_traits :]:
        kept = _keep(chain, columns, lacking, sampler, spacing)
        if is_mixed := kept.pool.dependence()[1] <= _MOST_CORRELATION:
            break

    pooled, design = kept.pool.pooled(), chain.design_for(kept.first)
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

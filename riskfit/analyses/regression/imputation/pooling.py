"""The draws of the imputations' fits as one set, with convergence judged within each."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import special

from riskfit.analyses.regression.free_scale import free_links
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws, thinning
from riskfit.engine.bundle import STATS
from riskfit.engine.fit import Sampled
from riskfit.jobs import Sampler
from riskfit.model.layout import POOLED_CLASSES, Layout
from riskfit.posterior.chunks import chunks
from riskfit.posterior.convergence import ROUGH_RHAT, Convergence, convergence
from riskfit.posterior.imputations import by_imputation, owed_to_gaps

# So many successive imputations are worth one independent one: as a rule, and in a slow chain. Twenty cannot
# tell their own figure, and an estimate of it gives wider intervals that hold no more often.
_USUAL_RUN, _SLOW_RUN, _FEWEST_INDEPENDENT = 4, 6, 3
_MOST_CORRELATION, _MOST_DRIFT = 0.92, 0.85
# Correlated imputations tell their spread better than they tell their mean.
_SPREAD_GAIN = 1.4
_LEVEL, _NOTABLE_LOSS = 0.975, 0.3


@dataclass(frozen=True)
class Pooled:
    sampled: Sampled
    convergence: Convergence
    imputation: Ints  # of each draw, the chains end to end
    owed: Floats  # the share of each parameter's interval that is owed to the gaps


def _spreading(lost: float, independent: float) -> float:
    """Returns the factor on the imputations' spread that allows for their being worth so few.

    `lost` is the share of the variance that lies between them.
    """
    lost = min(max(lost, 0.01), 0.99)
    between = lost * (independent + 1) / (independent - 1)
    total = 1 - lost + between
    degrees = _SPREAD_GAIN * independent * (total / between) ** 2
    widened = total * (special.stdtrit(degrees, _LEVEL) / special.ndtri(_LEVEL)) ** 2
    return float(np.sqrt((widened - 1 + lost) / lost))


class Pool:
    """Each of the job's chains takes an equal run of draws from every imputation's fit."""

    def __init__(self, layout: Layout, like: Draws, sampler: Sampler, count: int, spacing: int) -> None:
        """`spacing` is the number of rounds from one imputation to the next."""
        self._layout, self._count, self._spacing = layout, count, spacing
        self._imputation = np.tile(np.arange(sampler.draws) * count // sampler.draws, sampler.chains)
        self._draws = Draws.empty(like.names, sampler.chains, sampler.draws, len(like.singles))
        self._stats = {name: np.empty((sampler.chains, sampler.draws)) for name in STATS}
        self._fits: list[tuple[Floats, bool, Counter[str]]] = []  # R-hats, whether it was retried, timings

    def add(self, number: int, sampled: Sampled, rhat: Floats) -> None:
        """Several threads may add at once."""
        own, draws, places = sampled.draws, self._draws, np.flatnonzero(self._imputation == number)
        kept = thinning(own.count, len(places))
        values = np.concatenate([part.reshape(len(part), -1)[:, kept] for part in own.parts])
        for part, rows in zip(draws.parts, np.split(values, [len(draws.values)]), strict=False):
            part.reshape(len(part), -1)[:, places] = rows
        for name, stats in sampled.sample_stats.items():
            # A divergence counts even if its draw is thinned away.
            figures = np.maximum.reduceat(stats.ravel(), kept) if name == "diverging" else stats.ravel()[kept]
            self._stats[name].ravel()[places] = figures
        self._fits.append((rhat, bool(sampled.retries), Counter(sampled.timings)))

    @np.errstate(all="ignore")
    def _within(self, draws: Draws) -> Convergence:
        """Judges the draws without each imputation's own centre and spread, since those rightly differ.

        A fit that did not mix would hardly show among the rest, so its own R-hat then stands.
        """
        found = []
        for part in chunks(len(draws.names), draws.count, 2**21):
            values = draws.of(draws.names[part])
            means, variances = by_imputation(values, self._imputation)
            standard = (values - means[:, self._imputation]) / np.sqrt(variances.clip(1e-300))[
                :, self._imputation
            ]
            own = convergence(
                Draws(draws.names[part], standard.reshape(len(values), *draws.values.shape[1:]))
            )
            mcse = np.sqrt(
                own.mcse_mean**2 * variances.mean(axis=1) + means.var(axis=1, ddof=1) / self._count
            )
            found.append([own.rhat, own.ess_bulk, own.ess_tail, mcse])
        rhat, bulk, tail, mcse = np.hstack(found)
        worst = np.fmax.reduce([own for own, _, _ in self._fits])
        rhat = np.where(worst > ROUGH_RHAT, worst, rhat)
        classes, fixed = self._layout.classes(), self._layout.fixed()
        places = [at for at, name in enumerate(classes) if name in fixed]
        rhat[places] = np.nan
        return Convergence(rhat, bulk, tail, mcse, list(classes.values()), places)

    @np.errstate(all="ignore")
    def _lost(self) -> tuple[float, Floats]:
        """Returns the largest share of a variance that lies between imputations, and that one's means."""
        values = self._draws.of(list(free_links(self._layout)))
        if not len(values):
            return 0, np.zeros(self._count)
        lost = np.nan_to_num(1 - (1 - owed_to_gaps(values, self._imputation)) ** 2)
        return float(lost.max()), by_imputation(values[[lost.argmax()]], self._imputation)[0][0]

    def is_mixed(self) -> bool:
        """One round leaves a correlation of about the share that is lost. A drift shows in the means."""
        lost, means = self._lost()
        means -= means.mean()
        is_drifting = lost > _NOTABLE_LOSS and means[1:] @ means[:-1] > _MOST_DRIFT * (means @ means)
        return lost**self._spacing <= _MOST_CORRELATION and not is_drifting

    @np.errstate(all="ignore")
    def _allow_for_few(self, draws: Draws, run: int) -> None:
        """Moves the imputations further apart, until the worst interval is that of Rubin's rules."""
        links, classes = free_links(self._layout), self._layout.classes()
        excess = _spreading(self._lost()[0], max(self._count / run, _FEWEST_INDEPENDENT)) - 1
        effects = [name for name, kind in classes.items() if kind in POOLED_CLASSES]
        for names in (
            *([name] for name in links),
            *(effects[at] for at in chunks(len(effects), draws.count)),
        ):
            link = links.get(names[0])
            values = link.forward(draws.of(names)) if link else draws.of(names)
            means = by_imputation(values, self._imputation)[0]
            values += np.nan_to_num(excess * (means - means.mean(axis=1, keepdims=True)))[:, self._imputation]
            for name, row in zip(names, link.inverse(values) if link else values, strict=True):
                draws.view(name)[:] = row

    def pooled(self, is_slow: bool) -> Pooled:
        draws, shape = self._draws, self._draws.values.shape[1:]
        mixing = self._within(draws)
        self._allow_for_few(draws, _SLOW_RUN if is_slow else _USUAL_RUN)
        parts = chunks(len(draws.names), draws.count)
        owed = np.concatenate([owed_to_gaps(draws.of(draws.names[at]), self._imputation) for at in parts])
        # Shuffled, so that any run of the draws is a fair sample of them all.
        order = np.random.default_rng(0).permuted(np.arange(draws.count).reshape(shape), axis=1).ravel()
        for part in (*draws.parts, *(each[None] for each in self._stats.values())):
            flat = part.reshape(len(part), -1)
            for at in chunks(*flat.shape):
                flat[at] = flat[at, order]
        retried = sum(is_retried for _, is_retried, _ in self._fits)
        retries: tuple[str, ...] = (
            (f"Sampled {retried} of the {self._count} imputations again or for longer.",) if retried else ()
        )
        if self._spacing > 1:
            retries += (f"Kept one round of imputing in {self._spacing}, since each was too like the last.",)
        timings = dict(sum((own for _, _, own in self._fits), Counter[str]()))
        return Pooled(Sampled(draws, self._stats, retries, timings), mixing, self._imputation[order], owed)

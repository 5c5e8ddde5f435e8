"""Rows collapsed into cells that have the same likelihood, which are the data of `stan/likelihood.cpp`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Bools, Floats, Ints
from riskfit.engine.bundle import BATCH, KERNELS, LINKS, MU, ZEROS, Arrays
from riskfit.engine.channels import Channel, channels, step_channel
from riskfit.engine.latent import Latent
from riskfit.model.families import FAMILIES
from riskfit.model.families.counts import BINOMIAL
from riskfit.model.families.family import Family
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, equal_rows


@dataclass(frozen=True)
class Cells:
    family: Family  # the one that is fitted: a Gaussian of log y for a lognormal, a binomial for sratio
    link: str
    y: Floats
    # Trials; for a Gaussian the variance of the cell's rows about y; for an ordered response the top level.
    n: Floats
    weight: Floats
    channels: dict[int, Channel]

    def take(self, rows: Ints) -> "Cells":
        channels = {number: channel.take(rows) for number, channel in self.channels.items()}
        return replace(self, y=self.y[rows], n=self.n[rows], weight=self.weight[rows], channels=channels)


def informative_rows(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats, prior_only: bool
) -> Cells:
    """Makes a cell of each row, but leaves out those that add nothing to the likelihood."""
    family, y, n = FAMILIES[layout.family], observations.response, observations.matrices.trials
    offset, weights = observations.matrices.predictors[0].offset, observations.weights
    adds = (n > 0) & (weights > 0) & ~np.isneginf(offset) & (not prior_only)
    if family.ordinal and family.ordinal.is_sequential:
        # A row is one trial at each threshold that it reached: did it stop there?
        step, rows = np.nonzero(adds & (y >= np.arange(len(layout.thresholds))[:, None]))
        channel = step_channel(layout, observations, latent, shifts, rows, step)
        return Cells(
            BINOMIAL,
            layout.link,
            (y[rows] == step).astype(float),
            np.ones(len(rows)),
            weights[rows],
            {MU: channel},
        )
    found = channels(layout, observations, latent, shifts)
    if family.fitting.of_log:
        family, y = family.fitting.of_log, np.log(y)
    if family.fitting.sufficient == "moments":
        n = np.zeros(len(y))
    if family.ordinal:
        n = np.full(len(y), float(len(layout.thresholds)))
    return Cells(family, layout.link, y, n, weights, found).take(np.flatnonzero(adds))


def collapse(rows: Cells) -> Cells:
    """Merges equal rows, into sufficient statistics where the family has them and otherwise by weight."""
    summed = rows.family.fitting.sufficient
    keys = [column for channel in rows.channels.values() for column in channel.columns()]
    keys += (
        [np.zeros(len(rows.y))] if summed == "exposure" else [one.offset for one in rows.channels.values()]
    )
    if not summed:
        keys += [rows.y, rows.n]
    first, sort = equal_rows(keys)
    # Cells keep the order of their first rows.
    first, cell = np.unique(first[sort], return_inverse=True)
    cells = rows.take(first)

    def total(values: Floats | float) -> Floats:
        return np.bincount(cell, rows.weight * values, len(first)).astype(float)

    if summed == "trials":
        return replace(cells, y=total(rows.y), n=total(rows.n), weight=np.ones(len(first)))
    if summed == "exposure":
        mu = cells.channels[MU]
        np.maximum.at(mu.offset, cell, rows.channels[MU].offset)
        mu.offset[:] += np.log(total(np.exp(rows.channels[MU].offset - mu.offset[cell])))
        return replace(cells, y=total(rows.y), weight=np.ones(len(first)))
    if summed == "moments":
        count = total(1)
        mean = cells.y + total(rows.y - cells.y[cell]) / count
        return replace(cells, y=mean, n=total((rows.y - mean[cell]) ** 2) / count, weight=count)
    return replace(cells, weight=total(1))


def _batched(cells: Cells, chosen: Bools) -> Ints:
    """Puts the chosen cells in the order that the kernel is fastest on.

    A run of cells with the same coefficients fills whole batches, which need no gathering. The rest is
    shuffled, since adding to the same gradient entry twice running makes the processor wait.
    """
    rows = np.flatnonzero(chosen)
    lookups = [lookup.position[rows] for lookup in cells.channels[MU].lookups]
    if not lookups:
        return rows
    finest = max(lookups, key=lambda position: len(np.unique(position)))
    shuffled = np.random.default_rng(0).permutation(len(rows))
    order = shuffled[np.argsort(finest[shuffled], kind="stable")]
    _, starts, counts = np.unique(finest[order], return_index=True, return_counts=True)
    is_left_over = np.arange(len(rows)) >= np.repeat(starts + counts // BATCH * BATCH, counts)
    left_over = np.random.default_rng(0).permutation(order[is_left_over])
    return rows[np.concatenate([order[~is_left_over], left_over])]


def _channel_data(prefix: str, channel: Channel) -> Arrays:
    nothing = np.empty(0)
    data: dict[str, ArrayLike] = {
        "intercept": channel.intercept,
        "dense_position": channel.dense_position,
        "dense": channel.dense,
        "offset": channel.offset if channel.offset.any() else nothing,
    }
    for number, lookup in enumerate(channel.lookups):
        data[f"position{number}"] = lookup.position
        data[f"position{number}.values"] = nothing if (lookup.values == 1).all() else lookup.values
    return {prefix + name: values for name, values in data.items()}


def kernel_data(cells: Cells, coefficients: int) -> Arrays:
    family = cells.family
    # The family's pile, as a rule the zeros, comes first in batches of its own.
    is_zero = (cells.y == family.pile(cells.n)) & family.fitting.batches_zeros
    parts = [_batched(cells, is_zero), _batched(cells, ~is_zero)]
    padded = [np.concatenate([part, np.repeat(part[-1:], -len(part) % BATCH)]) for part in parts]
    is_real = np.concatenate([np.arange(len(p)) < len(part) for p, part in zip(padded, parts, strict=True)])
    cells = cells.take(np.concatenate(padded))
    if family.fitting.takes_log:
        cells = replace(cells, y=np.log(cells.y))
    data: dict[str, ArrayLike] = {
        "family.kernel": KERNELS.index(family.kernel),
        "family.link": LINKS.index(cells.link),
        "family.zeros": ZEROS.index(family.zeros),
        "cells.coefficients": coefficients,
        "cells.zeros": len(padded[0]),
        "cells.values": np.column_stack([cells.y, cells.n, cells.weight * is_real]),
    }
    for number, channel in cells.channels.items():
        data |= _channel_data(f"channel{number}.", channel)
    return data

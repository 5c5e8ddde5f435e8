"""Rows collapsed into cells that have the same likelihood, which are the data of `stan/cells.cpp`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Bools, Floats, Ints
from riskfit.engine.bundle import BATCH, KERNELS, LINKS, MU, ZEROS, Arrays
from riskfit.engine.channels import Channel, baseline_channels, channels, step_channel
from riskfit.engine.latent import Latent
from riskfit.model.censoring.bounds import INTERVAL, KINDS, NONE, Bounds
from riskfit.model.families import FAMILIES
from riskfit.model.families.counts import BINOMIAL
from riskfit.model.families.family import Family
from riskfit.model.families.times import STRETCH
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, equal_rows, informative

_RUN_LENGTHS = (64, 32, 16, 8, 7, 6, 5, 4, 3, 2, 1)


@dataclass(frozen=True)
class Cells:
    family: Family  # the one that is fitted: a Gaussian of log y for a lognormal, a binomial for sratio
    link: str
    y: Floats  # only a stand-in where it is censored
    # Trials; for a Gaussian the variance of the cell's rows about y; for an ordered response the top level.
    n: Floats
    weight: Floats
    channels: dict[int, Channel]
    bounds: Bounds | None = None

    def take(self, rows: Ints) -> "Cells":
        channels = {number: channel.take(rows) for number, channel in self.channels.items()}
        y, n, weight, bounds = (
            self.y[rows],
            self.n[rows],
            self.weight[rows],
            self.bounds and self.bounds[rows],
        )
        return replace(self, y=y, n=n, weight=weight, channels=channels, bounds=bounds)


def row_cells(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats
) -> tuple[Cells, Ints]:
    """Makes a cell of each row, or of each step of a sequential model, and gives each cell's row."""
    family, n, bounds = FAMILIES[layout.family], observations.matrices.trials, observations.bounds
    y = observations.stand_ins(family.is_discrete)
    if family.has_baseline:
        found, y = baseline_channels(layout, observations, latent, shifts), np.zeros(len(y))
        if bounds:
            ends = np.where(bounds.upper == np.inf, np.inf, bounds.kind == INTERVAL)
            bounds = Bounds(np.where(bounds.lower == -np.inf, -np.inf, 0), ends)
        return Cells(STRETCH, layout.link, y, n, observations.weights, found, bounds), np.arange(len(y))
    if family.ordinal and family.ordinal.is_sequential:
        # A row is one trial at each threshold that it reached: did it stop there?
        rows, step = np.nonzero(y[:, None] >= np.arange(len(layout.thresholds)))
        channel = step_channel(layout, observations, latent, shifts, rows, step)
        stops, weights = (y[rows] == step).astype(float), observations.weights[rows]
        return Cells(BINOMIAL, layout.link, stops, np.ones(len(rows)), weights, {MU: channel}), rows
    found = channels(layout, observations, latent, shifts)
    if family.fitting.of_log:
        family, y, bounds = family.fitting.of_log, np.log(y), bounds and bounds.logged()
    if family.fitting.sufficient == "moments":
        n = np.zeros(len(y))
    if family.ordinal:
        n = np.full(len(y), float(len(layout.thresholds)))
    return Cells(family, layout.link, y, n, observations.weights, found, bounds), np.arange(len(y))


def informative_rows(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats, prior_only: bool
) -> Cells:
    """Returns the cells of the rows that add to the likelihood."""
    cells, rows = row_cells(layout, observations, latent, shifts)
    return cells.take(np.flatnonzero(informative(observations)[rows] & (not prior_only)))


def collapse(rows: Cells) -> Cells:
    """Merges equal rows, into sufficient statistics where the family has them and otherwise by weight."""
    summed = None if rows.bounds else rows.family.fitting.sufficient
    keys = [column for channel in rows.channels.values() for column in channel.columns()]
    keys += (
        [np.zeros(len(rows.y))] if summed == "exposure" else [one.offset for one in rows.channels.values()]
    )
    if not summed:
        keys += [rows.y, rows.n, *([rows.bounds.lower, rows.bounds.upper] if rows.bounds else [])]
    first, cell = equal_rows(keys)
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

    Within a run of batches, each lane keeps to one level of the term that has the most. Its effect is then
    fetched, and its slope stored, once for the whole run.
    """
    rows = np.flatnonzero(chosen)
    lookups = [lookup.position[rows] for lookup in cells.channels[MU].lookups]
    if not lookups:
        return rows
    finest = max(lookups, key=lambda position: np.count_nonzero(np.bincount(position)))
    order, left = rows[np.argsort(finest, kind="stable")], np.bincount(finest)
    ends, runs = np.cumsum(left), []
    for length in _RUN_LENGTHS:
        level = np.repeat(np.arange(len(left)), left // length)
        level = level[: len(level) // BATCH * BATCH] if length > 1 else level
        firsts = (ends - left)[level] + length * (np.arange(len(level)) - np.searchsorted(level, level))
        lanes = firsts.reshape(-1, 1, BATCH) if length > 1 else firsts
        runs.append(order[lanes + np.arange(length)[:, None]].ravel())
        left = left - length * np.bincount(level, minlength=len(left))
    return np.concatenate(runs)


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


def family_codes(cells: Cells) -> dict[str, int]:
    return {
        "family.kernel": KERNELS.index(cells.family.kernel),
        "family.link": LINKS.index(cells.link),
        "family.zeros": ZEROS.index(cells.family.zeros),
    }


def kernel_outcomes(cells: Cells) -> tuple[Floats, Floats, Bools, Ints]:
    """Returns y and n as the kernel takes them, which cells are the family's pile, and their censoring.

    The pile is as a rule the zeros. A censored cell has its limit as y, and an interval its end as n.
    """
    family, bounds = cells.family, cells.bounds or Bounds(cells.y, cells.y)
    kind = bounds.kind
    is_zero = (cells.y == family.pile(cells.n)) & (family.zeros != "plain") & (kind == NONE)
    bounds = bounds.logged() if family.fitting.takes_log else bounds
    return bounds.limit, np.where(kind == INTERVAL, bounds.upper, cells.n), is_zero, kind


def kernel_data(cells: Cells, coefficients: int) -> Arrays:
    y, n, is_zero, kind = kernel_outcomes(cells)
    is_logistic = (cells.family.kernel, cells.family.zeros, cells.link) == ("binomial", "plain", "logit")
    is_single = (n == 1) & (cells.weight == 1) & (kind == NONE) & is_logistic
    is_single &= 2 * is_single.sum() > len(y)
    # The pile or the single trials come first. Each sort of cell has batches of its own.
    first = is_zero | is_single
    sorts = [first, *((kind == each) & ~first for each in range(len(KINDS)))]
    parts = [_batched(cells, each) if each.any() else np.arange(0) for each in sorts]
    padded = [np.concatenate([part, np.repeat(part[-1:], -len(part) % BATCH)]) for part in parts]
    is_real = np.concatenate([np.arange(len(p)) < len(part) for p, part in zip(padded, parts, strict=True)])
    cells = replace(cells, y=y, n=n).take(order := np.concatenate(padded))
    data: dict[str, ArrayLike] = {
        **family_codes(cells),
        "cells.coefficients": coefficients,
        "cells.zeros": len(padded[0]) * is_zero.any(),
        "cells.single_trials": is_single.sum(),
        # The sums for tails and for the Conway-Maxwell-Poisson need every digit.
        "cells.may_be_rough": (kind == NONE).all() and cells.family.kernel != "com_poisson",
        "cells.censoring": kind[order],
        "cells.values": np.column_stack([cells.y, cells.n, cells.weight * is_real]),
    }
    for number, channel in cells.channels.items():
        data |= _channel_data(f"channel{number}.", channel)
    return data

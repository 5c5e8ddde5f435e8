"""The cells as the data of `stan/likelihood.cpp`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Bools, Ints
from riskfit.engine.bundle import BATCH, KERNELS, LINKS, MU, ZEROS, Arrays
from riskfit.engine.cells import Cells
from riskfit.engine.channels import Channel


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

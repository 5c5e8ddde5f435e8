"""Blocks of neighbouring areas, to be left out together.

An area that is left out alone is predicted by its neighbours, which says little of a place with no data near.
"""

from collections import deque

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from riskfit.arrays import Ints, numbered
from riskfit.errors import InputError
from riskfit.model.areas import areas_of, fitted_areas
from riskfit.model.design import Design
from riskfit.model.matrices import Observations
from riskfit.model.rows import others


def grown_blocks(adjacency: csr_array) -> Ints:
    """Numbers each of n areas by its block. A block has about √n / 2 of them, so both grow with the map."""
    count = adjacency.shape[0]
    size, blocks = max(round(count**0.5 / 2), 1), [-1] * count
    starts, ends = adjacency.indptr.tolist(), adjacency.indices.tolist()
    # This order sweeps across the map, so each block starts beside earlier ones and few scraps are left.
    for made, first in enumerate(reverse_cuthill_mckee(adjacency, symmetric_mode=True).tolist()):
        waiting, taken = deque([first]), list[int]()
        while waiting and len(taken) < size:
            if blocks[area := waiting.popleft()] < 0:
                blocks[area] = made
                taken.append(area)
                waiting.extend(ends[starts[area] : starts[area + 1]])
        beside = [blocks[other] for area in taken for other in ends[starts[area] : starts[area + 1]]]
        if 2 * len(taken) < size and (earlier := [each for each in beside if each != made]):
            for area in taken:
                blocks[area] = max(set(earlier), key=earlier.count)
    return np.array(blocks)


def row_blocks(design: Design, table: pl.DataFrame, observations: Observations) -> Ints:
    """Numbers each fitted row by its block, in order of appearance."""
    if not (areas := areas_of(design)):
        detail = "Blocks need to know where the rows are. Fit the model with `neighbours` or `grid`."
        raise InputError("no_neighbours", detail, "/blocks")
    area = fitted_areas(design, areas, table, observations)
    if (is_lost := area < 0).any():
        detail = f"Row {observations.rows[is_lost.argmax()] + 1}{others(int(is_lost.sum()))} is in no area."
        raise InputError("missing_values", f"{detail} Fill its place in, or leave it out.", "/blocks")
    seen, position = np.unique(area, return_inverse=True)
    return numbered(grown_blocks(areas.adjacency()[seen][:, seen])[position])

"""Rows' log-likelihoods under every draw, by the sampler's kernels."""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats, Ints, Singles
from riskfit.compiled import Word, by_rows, call_kernel, struct
from riskfit.draws import Draws
from riskfit.engine.bundle import DISPERSION, KERNELS, LINKS, MIXING, MU, ZEROS
from riskfit.engine.cells import family_codes, kernel_outcomes, row_cells
from riskfit.engine.channels import Channel
from riskfit.engine.latent import Latent, arrange, rough_names
from riskfit.engine.zero_sums import run_of
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Predicted
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations
from riskfit.posterior.psis import tail_length

SCORED_KERNELS = ("binomial", "beta_binomial", "poisson", "negbinomial")


def _sampled_forms(layout: Layout, draws: Draws) -> dict[str, Floats]:
    """The parameters that the kernel takes in another form than the stored one."""
    family = FAMILIES[layout.family]
    forms = {each.name: family.on_link(each.name, draws.of([each.name])[0]) for each in layout.constants}
    for term in (term for predictor in layout.predictors for term in predictor.penalised):
        forms |= dict.fromkeys(rough_names(term), np.zeros(draws.count))
        if run := run_of(term):
            totals = draws.of(term.weights).reshape(-1, run, draws.count).cumsum(axis=1)
            forms |= zip(term.weights, totals.reshape(-1, draws.count), strict=True)
    return forms


def _channel_fields(channel: Channel | None, cells: int, end: int) -> list[Word]:
    if not channel:
        return [np.zeros(cells + 1, np.int64), np.empty(0, np.int64), np.empty(0), np.zeros(cells), False]
    matrix, offset = channel.matrix(end), np.ascontiguousarray(channel.offset)
    matrix.eliminate_zeros()
    return [*by_rows(matrix), offset, bool(channel.dense.size or channel.lookups or offset.any())]


def _channel_of(family: Family, name: str) -> int:
    (role,) = (extra.role for extra in family.extras if extra.name == name)
    return DISPERSION if role == "dispersion" else MIXING


def _count_cells(family: Family, outcomes: Floats, predicted: Predicted) -> tuple[list[int], list[Floats]]:
    """The family's codes, and each cell's outcome, trials, pile and channels."""
    cells = np.empty((3, *predicted.eta.shape))
    cells[0], cells[1], cells[2] = outcomes, predicted.trials, family.pile(predicted.trials)
    channels = np.zeros_like(cells)
    channels[MU] = predicted.eta
    for name, values in predicted.extras.items():
        channels[_channel_of(family, name)] = values
    codes = [KERNELS.index(family.kernel), LINKS.index(predicted.link), ZEROS.index(family.zeros)]
    return codes, [*cells, channels]


def count_scores(family: Family, outcomes: Floats, predicted: Predicted) -> list[Floats]:
    """The slopes of the log density along the mean's linear predictor, and then along each extra's.

    The family's kernel must be one of `SCORED_KERNELS`.
    """
    codes, cells = _count_cells(family, outcomes, predicted)
    slopes = np.empty_like(cells[-1])
    call_kernel("count_scores", *codes, predicted.eta.size, *cells, slopes)
    return [slopes[MU], *(slopes[_channel_of(family, name)] for name in predicted.extras)]


def level_sums(
    family: Family, outcomes: Floats, predicted: Predicted, weights: Floats, member: Ints, shifts: Floats
) -> Floats:
    """Sums each level's weighted log densities, with each of `shifts` (levels × any number) added to eta.

    The rows have one draw, and a kernel among `SCORED_KERNELS`. Terms that no shift moves are left out.
    """
    (codes, cells), totals = _count_cells(family, outcomes, predicted), np.zeros(shifts.shape)
    given = [np.ascontiguousarray(*each) for each in ((weights, float), (member, np.int64), (shifts, float))]
    call_kernel("level_sums", struct([*codes, len(member), shifts.shape[1], *cells, *given, totals]))
    return totals


def shifted_sums(
    family: Family, outcomes: Floats, predicted: Predicted, edges: Ints, shifts: Floats
) -> Floats:
    """Sums the log densities of the rows between `edges`, with `shifts` (any number × runs × draws) added.

    Terms that no shift moves are left out. The family is a plain count, with any dispersion constant.
    """
    dispersion = next(iter(predicted.extras.values()), np.zeros(shifts.shape[2]))
    given = outcomes, predicted.trials, predicted.eta, dispersion, shifts
    arrays, totals = [np.ascontiguousarray(each, float) for each in given], np.empty(shifts.shape)
    codes = KERNELS.index(family.kernel), LINKS.index(predicted.link)
    call_kernel("shifted_sums", struct([*codes, *shifts.shape, edges, *arrays, totals]))
    return totals


class Pointwise:
    """Some of a model's rows, each of which must add to the likelihood.

    The kernel, in `stan/pointwise.cpp`, leaves out the terms that hold no parameter, so each row's values are
    off by a constant. It is quickest where rows with the same outcome and the same groups follow each other.
    """

    def __init__(self, layout: Layout, chosen: Observations) -> None:
        self._layout = layout
        self._latent: Latent = arrange(layout)
        cells, owners = row_cells(layout, chosen, self._latent, np.zeros(len(self._latent.coefficients)))
        y, n, is_zero, censoring = kernel_outcomes(cells)
        self._codes = list(family_codes(cells).values())
        self._cells: list[Word] = [
            np.searchsorted(owners, np.arange(len(chosen.response) + 1)),
            *(np.ascontiguousarray(each, float) for each in (y, n)),
            is_zero,
            censoring,
        ]
        for number in range(3):
            self._cells += _channel_fields(cells.channels.get(number), len(y), self._latent.end)

    def under(self, draws: Draws) -> "Bound":
        forms = _sampled_forms(self._layout, draws)
        columns = [forms[name] if name in forms else draws.view(name) for name in self._latent.positions]
        is_single = np.array([column.dtype == np.float32 for column in columns])
        return Bound(
            [*self._codes, draws.count, struct(columns), is_single, *self._cells], columns, draws.count
        )


class Bound:
    """Rows with their draws. It holds every array that the kernel has a pointer to."""

    def __init__(self, fields: Sequence[Word], columns: object, draws: int) -> None:
        self._held, self._problem, self._draws = (fields, columns), struct(fields), draws

    def at(self, rows: slice) -> tuple[Floats, Singles]:
        """Returns each row's largest value, and the rows × draws of differences from that."""
        largest = np.empty(rows.stop - rows.start)
        below = np.empty((len(largest), self._draws), dtype=np.float32)
        call_kernel("log_likelihoods", self._problem, rows.start, rows.stop, below, largest)
        return largest, below

    def means(self, rows: slice) -> Floats:
        """The log of each row's mean likelihood, and one over the number of draws that this rests on."""
        figures = np.empty((rows.stop - rows.start, 2))
        call_kernel("mean_likelihoods", self._problem, rows.start, rows.stop, figures)
        return figures.T

    def left_out(self, rows: slice) -> Floats:
        """Does as `psis.leave_one_out`, with no array of rows × draws."""
        figures = np.empty((rows.stop - rows.start, 3))
        call_kernel("leave_rows_out", self._problem, rows.start, rows.stop, tail_length(self._draws), figures)
        return figures.T

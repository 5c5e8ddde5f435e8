"""A model as the data of `stan/regression.stan`, and that program's output as named draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from riskfit.arrays import Floats, Ints
from riskfit.engine.bounds import bounds_on_link, coefficient_data, confine, knee_data
from riskfit.engine.bundle import DISPERSION, MIXING, MU, PRIORS, Arrays, pack
from riskfit.engine.cells import collapse, informative_rows, kernel_data
from riskfit.engine.channels import Centring, centring
from riskfit.engine.curvature import Linear, linear
from riskfit.engine.elimination import elimination_order
from riskfit.engine.latent import Latent, arrange
from riskfit.engine.mode import (
    STARTING_DF,
    Mode,
    ModePrior,
    dispersion_position,
    find_mode,
    mode_prior,
    variance_slope,
)
from riskfit.engine.products import products_data
from riskfit.engine.whitening import budget, plan_stages, ridges, whitening_data
from riskfit.engine.zero_sums import run_of, to_weights
from riskfit.model.families.links import LINKS
from riskfit.model.families.special import log1m_exp, softplus
from riskfit.model.layout import Layout, Precision
from riskfit.model.matrices import Observations
from riskfit.model.precision import at_rho

# The warm-up learns a dense metric for this many coordinates: the SDs and the like, then coefficients.
_MOST_DENSE = 40
# A free parameter's knee is this far from its mode. A rho's mode is not sought, so its knee is fixed.
_KNEE, _RHO_KNEE = 0.9, 2.6
# From so many pooled effects, single precision saves much of the time that checking and storing them take.
FEWEST_SINGLES = 64
# Single precision then rounds an effect by under a thousandth of its SD given all else.
_MOST_SDS_IN_A_SINGLE = 1e4


@dataclass(frozen=True)
class Program:
    layout: Layout
    latent: Latent
    centring: Centring
    data: bytes
    starts: Floats  # the sampled coordinates at the mode, then at any other place that a chain should try
    dense: int
    cells: int
    singles: int  # how many of the last parameters may be held in single precision
    sd_scales: Floats  # an SD is this times the softplus of its free parameter, and any factor of rho
    mode: Mode
    model_bytes: int  # how much of `data` comes before the likelihood's part

    @property
    def size(self) -> int:
        return self.starts.shape[1]

    @cached_property
    def outputs(self) -> list[str]:
        """The names of the program's transformed parameters, in its order."""
        latent = self.latent
        return [
            *(parameter.name for parameter in (*latent.coefficients, *latent.sds)),
            *latent.correlations,
            *(constant.name for constant in latent.constants),
            *(parameter.name for parameter, _ in (*latent.dfs, *latent.rhos)),
            *(name for block in latent.blocks if not block.horseshoe for name in block.names),
            *(f"log_weight[{number}]" for number in range(latent.weights)),
        ]

    @cached_property
    def classes(self) -> dict[str, str]:
        return self.layout.classes()

    @cached_property
    def _places(self) -> Ints:
        places = {name: place for place, name in enumerate(self.outputs)}
        return np.array([places.get(name, 0) for name in self.classes])

    @cached_property
    def fixed(self) -> dict[int, float]:
        """The value of each parameter that is a constant, by its place among the layout's."""
        values = self.layout.fixed()
        return {place: values[name] for place, name in enumerate(self.classes) if name in values}

    def parameters(self, outputs: Floats) -> Floats:
        """From draws × outputs to the layout's parameters × draws."""
        values = outputs.T[self._places]
        penalised = [term for predictor in self.layout.predictors for term in predictor.penalised]
        first = len(values) - sum(len(term.weights) for term in penalised)
        for term in penalised:
            own = slice(first, first := first + len(term.weights))
            if run := run_of(term):
                values[own] = to_weights(values[own], run)
            elif term.is_over_areas:
                rough = self._places[own.stop - 1] + 1
                values[own] += outputs[:, rough : rough + term.levels].T
        # Both orders begin with the intercepts. einsum rounds alike on any number of threads.
        slopes = outputs[:, : len(self.latent.coefficients)]
        values[: self.latent.intercepts] += np.einsum("ij,dj->id", self.centring.to_zero, slopes)
        # The round trip through a link may have changed the last digit.
        values[list(self.fixed)] = np.reshape([*self.fixed.values()], (-1, 1))
        return values


def _singles(layout: Layout, latent: Latent, mode: Mode) -> int:
    """Counts the pooled effects, if they are many and seven digits are plenty for each."""
    count = sum(len(names) for p in layout.predictors for term in p.pooled for names in term.effects)
    prior, posterior = mode.effect_precision.diagonal(), mode.precision.diagonal()
    reach = (np.abs(mode.point) + 1 / np.sqrt(np.where(prior > 0, prior, np.inf))) * np.sqrt(posterior)
    return count if count >= FEWEST_SINGLES and (reach[prior > 0] < _MOST_SDS_IN_A_SINGLE).all() else 0


def _shifts(predictors: Linear, latent: Latent, mode: Mode) -> tuple[Floats, Floats]:
    """Returns the slope and knee of the softplus by which each constant moves the coefficients' mean."""
    cells = predictors.cells
    inflation = cells.channels[MIXING].intercept if cells.family.zeros == "inflated" else None
    slopes = (np.arange(latent.size, latent.end) == inflation).astype(float)
    knees = np.zeros(len(slopes))
    if (position := dispersion_position(predictors, latent)) is not None:
        slope = slopes[position - latent.size] = variance_slope(predictors)
        knees[position - latent.size] = logit(mode.dispersion_share) - slope * mode.point[position]
    return slopes, knees


def _gap_scales(latent: Latent, mode: Mode) -> Floats:
    """About the posterior SD of each gap between thresholds."""
    coupling = np.abs(mode.precision.diagonal(1)[: max(latent.thresholds - 1, 0)])
    return np.minimum(1 / np.sqrt(coupling), np.diff(mode.point[: latent.thresholds]))


def _rival_intercepts(predictors: Linear, latent: Latent, mode: Mode) -> Floats:
    """A Student t may fit one cluster and call the other outliers. Chains started in each then disagree.

    Gives the moves to such clusters, in units of the intercept's posterior SD.
    """
    cells = predictors.cells
    if not cells.family.fitting.has_rival_modes or (cells.link, cells.channels[MU].intercept) != (
        "identity",
        0,
    ):
        return np.empty(0)
    if latent.coefficients[0].prior.is_bounded:
        return np.empty(0)
    etas = predictors.at(mode.point)
    residuals = cells.y - etas[MU]
    is_far = np.abs(residuals) > 5 * np.exp(etas[DISPERSION])
    sides = [is_far & (residuals > 0), is_far & (residuals < 0)]
    moves = [np.median(residuals[side]) for side in sides if cells.weight @ side > cells.weight.sum() / 4]
    order = elimination_order(mode.precision, latent.blocks, np.arange(latent.unshrunk))
    variance = mode.solver(order)(np.eye(latent.end, 1))[0, 0]
    return np.array(moves) / np.sqrt(variance)


def _prior_data(latent: Latent) -> Arrays:
    priors = [parameter.prior for parameter in (*latent.coefficients, *latent.sds, *latent.constants)]
    priors += [parameter.prior for parameter, _ in (*latent.dfs, *latent.rhos)]
    firsts = [-1 if b.first_weight is None or b.horseshoe else b.first_weight for b in latent.terms]
    # A constant or a horseshoe is applied elsewhere, and adds no more here than a uniform does.
    names = [prior.distribution if prior.distribution in PRIORS else "uniform" for prior in priors]
    horseshoes = [(h.df, h.scale_slab, h.df_slab) if (h := b.horseshoe) else (0, 0, 0) for b in latent.terms]
    return {
        "term_horseshoe": np.reshape(horseshoes, (-1, 3)).astype(float),
        "prior_code": np.array([PRIORS.index(name) + 1 for name in names], dtype=np.int64),
        "prior_arguments": np.array([(*prior.arguments, 0.0, 0.0)[:3] for prior in priors], dtype=float),
        "term_size": np.array([block.size for block in latent.terms], dtype=np.int64),
        "term_levels": np.array([block.levels for block in latent.terms], dtype=np.int64),
        "term_lkj": np.array([block.lkj for block in latent.terms], dtype=float),
        "term_weights": np.array(firsts, dtype=np.int64),
        "df_levels": np.array([levels for _, levels in latent.dfs], dtype=np.int64),
    }


def _with_rough_effects(precision: Precision) -> Precision:
    """To the program, a field and its rough effects are one term of two parts, with these powers."""
    if not (count := len(precision.connected_parts)):
        return precision
    parts = [precision.parts[0].model_copy(update={"powers": each}) for each in ((-1, 0, 0), (0, -1, 0))]
    whole = {"parts": parts, "rank": precision.rank + count, "determinant": (-precision.rank, -count, 0)}
    return precision.model_copy(update=whole)


def _precision_data(latent: Latent) -> Arrays:
    every = [block.precision and _with_rough_effects(block.precision) for block in latent.terms]
    given, parts = list(filter(None, every)), [len(each.parts) if each else 0 for each in every]
    return {
        "n_structured": len(given),
        "n_rhos": len(latent.rhos),
        "term_parts": np.array(parts, dtype=np.int64),
        "structure_rank": np.array([each.rank for each in given], dtype=np.int64),
        "structure_has_rho": np.array([each.rho is not None for each in given], dtype=np.int64),
        "determinant_powers": np.reshape([each.determinant for each in given], (-1, 3)).astype(float),
        "sd_powers": np.reshape([each.sd_powers for each in given], (-1, 3)).astype(float),
        "part_powers": np.reshape([p.powers for each in given for p in each.parts], (-1, 3)).astype(float),
        "rho_least": np.array([least for _, least in latent.rhos], dtype=float),
    }


def _starting_scales(latent: Latent, mode: Mode) -> tuple[Floats, Floats]:
    """Returns the SDs as the program samples them, apart from any factor of rho, and the free rhos."""
    sds, free_rhos = [], []
    for number, block in enumerate(latent.blocks):
        own, rho = mode.sds_of(block), block.starting_rho
        if block.is_field:
            total = np.hypot(own, mode.sds_of(latent.blocks[number + 1]))
            own, rho = total, float(own[0] / total[0]) ** 2
        if block.precision:
            own, least = own / at_rho(block.precision.sd_powers, rho), block.precision.least_rho
            free_rhos += [logit((rho - least) / (1 - least))] if block.precision.rho else []
        sds += [] if block.is_rough else list(own)
    return np.array(sds), np.array(free_rhos)


@np.errstate(all="ignore")
def _leading_bounds(latent: Latent, prior: ModePrior, sd_scales: Floats) -> Floats:
    """Returns the bounds that the priors put on the leading coordinates."""
    units = np.reshape([sd.prior.bounds for sd in latent.sds], (-1, 2)).clip(0) / sd_scales[:, None]
    rows = [
        *(units + log1m_exp(-units)),
        *([-np.inf, np.inf] for _ in latent.correlations),
        *(bounds_on_link(*pair) for pair in prior.constants),
        *(bounds_on_link(df, "logm1") for df, _ in latent.dfs),
        *(logit((np.clip(rho.prior.bounds, least, 1) - least) / (1 - least)) for rho, least in latent.rhos),
    ]
    return np.array(rows).reshape(-1, 2)


def _knees(latent: Latent, prior: ModePrior, leading: Floats, is_count: bool) -> tuple[Floats, Floats]:
    """Returns the side on which each leading coordinate may have a long tail, or zero, and its knee."""
    sides = np.array(
        [
            *(0 if block.horseshoe else -1 for block in latent.terms for _ in block.sds),
            *(0 for _ in latent.correlations),
            # A share or a sigma may be zero, and counts may have no overdispersion.
            *(-1 if link == "logit" or each.name == "sigma" else is_count for each, link in prior.constants),
            *(0 for _ in latent.dfs),
            *(1 for _ in latent.rhos),
        ],
        dtype=float,
    )
    is_rho = np.arange(len(sides)) >= len(sides) - len(latent.rhos)
    return sides, np.where(is_rho, _RHO_KNEE, leading + sides * _KNEE)


def _free_weights(weights: Floats) -> Floats:
    """Undoes the program's map from a free parameter to the log of a level's weight."""
    bent = np.linspace(-4, 0, 81)
    found = np.interp(np.log(weights), 1.5 * bent - 0.75 * np.expm1(-2 * bent), bent)
    return 3 * np.sqrt(STARTING_DF / 2) * np.sinh(found)


def prepare(
    layout: Layout,
    observations: Observations,
    prior_only: bool = False,
    tick: Callable[[], None] = lambda: None,
    factor_budget: float | None = None,
    near: Mode | None = None,
) -> Program:
    latent = arrange(layout)
    centred = centring(layout, observations, latent)
    cells = collapse(informative_rows(layout, observations, latent, centred.shifts, prior_only))
    predictors, prior = linear(cells, latent.end), mode_prior(latent, cells.family, centred.to_means)
    with np.errstate(all="ignore"):
        mode = find_mode(predictors, latent, prior, tick, near)

    limit = budget(latent, len(cells.y)) if factor_budget is None else factor_budget
    slopes, knees = _shifts(predictors, latent, mode)
    constants, dispersion = mode.point[latent.size :], dispersion_position(predictors, latent)
    stages = plan_stages(latent, mode, limit)
    whitening = whitening_data(
        latent,
        mode,
        stages,
        shift_rates=slopes * expit(slopes * constants + knees),
        follows_scale=dispersion is not None and latent.size**3 / 6 <= limit,
    )
    # With few levels an SD's right tail is heavy, so its transform stays like exp for longer.
    # A horseshoe's scale is told by only a few coefficients, so it stays so throughout.
    headroom = np.array([100 if b.horseshoe else 1 + 20 / b.levels for b in latent.terms for _ in b.sds])
    free_sds = np.log(np.expm1(1 / headroom))
    free_dfs = np.full(len(latent.dfs), np.log(STARTING_DF - 1))
    free_correlations, (sds, free_rhos) = np.zeros(len(latent.correlations)), _starting_scales(latent, mode)
    leading = np.concatenate([free_sds, free_correlations, constants, free_dfs, free_rhos])
    sd_scales = sds * headroom
    bounds = _leading_bounds(latent, prior, sd_scales)
    knees_given = knee_data(leading, bounds, *_knees(latent, prior, leading, cells.family.is_discrete))
    leading, confined = confine(leading, bounds)
    of_students, of_horseshoes = np.split(mode.weights, [sum(levels for _, levels in latent.dfs)])
    start = np.concatenate(
        [leading, np.zeros(latent.size), _free_weights(of_students), -0.5 * np.log(of_horseshoes)]
    )
    dense = min(len(leading) + len(latent.coefficients), _MOST_DENSE)
    data = {
        "n_latent": latent.size,
        "n_coefficients": len(latent.coefficients),
        "n_thresholds": latent.thresholds,
        "n_intercepts": latent.intercepts,
        "n_terms": len(latent.terms),
        "n_sds": len(latent.sds),
        "n_correlations": len(latent.correlations),
        "n_constants": len(constants),
        "n_dfs": len(latent.dfs),
        "n_weights": latent.weights,
        "n_hyper": 1 + len(constants) + sum(block.precision_size for block in latent.blocks),
        "to_means": centred.to_means,
        "centre": np.pad(mode.point[: latent.unshrunk], (0, len(latent.coefficients) - latent.unshrunk)),
        "gap_scale": _gap_scales(latent, mode),
        "sd_scale": sd_scales,
        "constant_is_share": np.array([link == "logit" for _, link in prior.constants], dtype=np.int64),
        "constant_least": np.array([LINKS[link].limits[0] for _, link in prior.constants], dtype=float),
        "shift_slope": slopes,
        "shift_knee": knees,
        "shift_base": softplus(slopes * constants + knees),
        "dispersion": 0 if dispersion is None else dispersion - latent.size + 1,
        "run.hyperparameters": len(leading),
        "run.dense": dense,
        "run.ridges": np.pad(
            ridges(mode, stages[-1])[: latent.size], ((len(leading), latent.weights), (0, 0))
        ),
    }
    likelihood = products_data(predictors, latent, mode) or kernel_data(cells, latent.end)
    bent = coefficient_data(latent.coefficients, centred.to_means, mode.point, mode.precision)
    parts = (data, confined, knees_given, bent, _prior_data(latent), _precision_data(latent), whitening)
    model = b"".join(map(pack, parts))
    packed = model + pack(likelihood)
    starts = np.tile(start, (1 + len(moves := _rival_intercepts(predictors, latent, mode)), 1))
    starts[1:, len(leading) :][:, :1] += moves[:, None]
    singles = _singles(layout, latent, mode)
    return Program(
        layout, latent, centred, packed, starts, dense, len(cells.y), singles, sd_scales, mode, len(model)
    )

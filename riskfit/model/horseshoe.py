"""The regularised horseshoe (Piironen and Vehtari 2017), for many coefficients of which few matter.

A coefficient is normal with precision (1 / (global × local)² + 1 / slab²) / unit². Each has its own local
scale, which is a half t. The global scale is a half t too, and the slab's variance is an inverse gamma.
"""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.model.defaults import coefficient_unit
from riskfit.model.layout import Horseshoe, Parameter, Prior
from riskfit.model.priors import Register
from riskfit.wording import listed

_SIMULATIONS = 4000


def lay_out(
    coefficients: Sequence[Parameter], defaults: Sequence[Prior], register: Register, tag: str
) -> Horseshoe | None:
    """Joins the coefficients of one linear predictor that have this prior, if any do."""
    pairs = [pair for pair in zip(coefficients, defaults, strict=True) if pair[0].prior.is_horseshoe]
    if not pairs:
        return None
    first = pairs[0][0]
    if others := [each.name for each, _ in pairs if each.prior != first.prior]:
        detail = (
            f"The coefficients of one formula share one horseshoe, but that of {listed(others)} has other "
            f"arguments than that of '{first.name}'. Give them all the same."
        )
        raise InputError("bad_prior", detail, "/priors")
    df, scale_global, df_global, scale_slab, df_slab = first.prior.arguments
    prior = Prior(distribution="student_t", arguments=(df_global, 0, scale_global))
    return Horseshoe(
        coefficients=tuple(each.name for each, _ in pairs),
        units=tuple(coefficient_unit(default) for _, default in pairs),
        scale=Parameter(name=register.name(f"hs{tag}_global"), prior=prior),
        df=df,
        scale_slab=scale_slab,
        df_slab=df_slab,
    )


def marginal_density(horseshoe: Horseshoe, unit: float, values: Floats) -> Floats:
    """Returns one coefficient's prior density, as the average of normals over seeded draws of the scales."""
    rng, (df_global, _, scale_global) = np.random.default_rng(0), horseshoe.scale.prior.arguments
    scales = (
        scale_global * rng.standard_t(df_global, _SIMULATIONS) * rng.standard_t(horseshoe.df, _SIMULATIONS)
    )
    slab = rng.chisquare(horseshoe.df_slab, _SIMULATIONS) / horseshoe.df_slab / horseshoe.scale_slab**2
    precision = (scales**-2 + slab)[:, None] / unit**2
    return np.asarray((np.sqrt(precision / (2 * np.pi)) * np.exp(-0.5 * precision * values**2)).mean(axis=0))

"""Site-adjusted totals from a negative binomial fit that has no effect for the sites.

As in the Highway Safety Manual, the extra variation is taken as a gamma factor that a site keeps through all
its rows. Given the site's observed and modelled totals, that factor is gamma(shape + observed, shape +
modelled). Here that is drawn for each draw of the fit, so the doubt in the model is carried too.
"""

from collections.abc import Iterator

import numpy as np

from riskfit.analyses.regression.checks.patterns import over_pairs
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding, grouped
from riskfit.analyses.regression.distributions import distributions, in_threads
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.outliers import posterior_centres
from riskfit.analyses.regression.screening.sites import Sites
from riskfit.analyses.regression.sums import Sum, totals_of
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.posterior.chunks import chunks

# The share of the extra variation that must last, and the SDs by which it may fall short of all.
_LEAST_LASTING, _CLEAR_SDS = 0.7, 3


def require_negative_binomial(fitted: FittedModel, site: str) -> None:
    if (family := fitted.design.layout.family) != "negbinomial":
        other = ", or use the family negbinomial" if family == "poisson" else ""
        detail = (
            f"This {family} model does not say how much sites that look alike differ, so it cannot tell a "
            f"bad site from bad luck. Add (1 | {site[:80]}) to the formula{other}."
        )
        raise InputError("no_site_effects", detail, "/site")


def adjusted_totals(
    fitted: FittedModel, plan: Sum, observed: Floats, sites: Ints
) -> tuple[Floats, Floats, Floats]:
    """Returns these sites' adjusted and modelled totals, and the model's weight, as sites × draws."""
    own, seen = plan.of_sets(sites), observed[sites, None]
    rows = distributions(fitted.design.layout, own.matrices, fitted.read, fitted.draws)
    modelled = totals_of(own, rows, lambda chunk: rows.at(chunk).mu)
    if "shape" in rows.constants:
        shape = np.broadcast_to(np.exp(rows.constants["shape"]), modelled.shape)
    else:
        # A site's overdispersion is the average of its rows', weighted by what they expect.
        shape = modelled / totals_of(own, rows, lambda at: (p := rows.at(at)).mu * np.exp(-p.extras["shape"]))
    weight = shape / (shape + modelled)

    def drawn(part: slice) -> Floats:
        rng = np.random.default_rng(sites[part.start])
        return (1 - weight[part]) * rng.standard_gamma(shape[part] + seen[part])

    return np.concatenate(list(in_threads(drawn, chunks(*modelled.shape)))), modelled, weight


def lasting_findings(fitted: FittedModel, sites: Sites, site: str) -> Iterator[Finding]:
    """Checks that a site's rows share their extra variation, as they would if it were the site's own."""
    seen, layout = fitted.observations, fitted.design.layout
    centre = distributions(layout, seen.matrices, posterior_centres(layout, fitted.read), 1).at(slice(None))
    mean, extra = (np.ravel(each) for each in np.broadcast_arrays(centre.mu, np.exp(-centre.extras["shape"])))
    damping = (seen.weights > 0) / (1 + extra * mean)
    shared = over_pairs(sites.member, (seen.response - mean) * damping)
    wanted = over_pairs(sites.member, mean * damping * np.sqrt(extra))
    if not wanted.sum() > 0:
        return
    share = shared.sum() / wanted.sum()
    error = np.linalg.norm(shared - share * wanted) / wanted.sum()
    if share < _LEAST_LASTING and share + _CLEAR_SDS * error < 1:
        detail = (
            "This ranking takes all the variation beyond chance to be a site's own, but only about "
            f"{max(share, 0):.0%} of it lasts from one of a site's rows to the next. So the excesses are too "
            "large, and the worst sites will not stay as bad as it says."
        )
        remedy = grouped(CheckedModel(fitted.design, fitted.table, seen), site)
        yield finding("passing_variation", detail, remedy, "Screen that fit, which counts only what lasts.")

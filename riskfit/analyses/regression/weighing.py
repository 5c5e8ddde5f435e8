"""What later questions need of a survey's fit: its clusters, its draws' shocks, and the rows to check."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from riskfit.arrays import Floats
from riskfit.jobs import Result, Stored
from riskfit.model.design import stored_design
from riskfit.model.matrices import Observations
from riskfit.model.survey import Clusters, clusters_of
from riskfit.posterior.loo import digest
from riskfit.records import Record


class Weighing(Record):
    scale: float  # by which the fit multiplied the weights
    worth: float  # in independent rows of equal weight
    clusters: str  # a digest, which tells whether other rows are the survey's own

    def for_checks(self, observations: Observations) -> Observations:
        """The checks take a sample in proportion to the weights, and take its rows to be independent."""
        return replace(observations, weights=observations.weights * self.worth / observations.weights.sum())


class SampledDesign(NamedTuple):
    clusters: Clusters
    shocks: Floats  # units × draws


def stretches_of(degrees: int, count: int, random: np.random.Generator) -> Floats:
    """Returns the factors that turn normal draws into a t's. Even quantiles leave no wild one to chance."""
    shares = (random.permutation(count) + 0.5) / count
    return np.sqrt(degrees / special.chdtri(degrees, shares))


def survey_result(weighing: Weighing, shocks: Floats) -> Result:
    frame = pl.DataFrame(shocks.T.astype("float32"), orient="row")
    return Result({"weighing": weighing.model_dump(mode="json")}, {"shocks": frame})


def weighing_of(stored: Stored) -> Weighing | None:
    """Returns None for a fit with no survey, and for one that ignored the data."""
    try:
        return Weighing.model_validate(stored.document("weighing"))
    except KeyError:
        return None


def clusters_digest(clusters: Clusters, weights: Floats) -> str:
    return digest(clusters.of_row) + digest(weights)


def stored_shocks(stored: Stored) -> Floats:
    return stored.frame("shocks").to_numpy().T.astype(float)


def sampled_design(stored: Stored, table: pl.DataFrame) -> SampledDesign | None:
    """`table` is the whole dataset."""
    survey = stored_design(stored).spec.survey
    if survey is None or weighing_of(stored) is None:
        return None

    def build() -> tuple[SampledDesign, int]:
        found = SampledDesign(clusters_of(table, survey), stored_shocks(stored))
        return found, 5 * found.clusters.of_row.nbytes + found.shocks.nbytes

    return stored.remember("sampled design", build)

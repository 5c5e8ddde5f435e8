"""Which observations a job modelled, in a form that two jobs can be matched on."""

import hashlib
from typing import Literal

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.model.families.family import Family
from riskfit.model.matrices import Observations
from riskfit.records import Record


class Fingerprint(Record):
    """Digests of values, not of names: the same data uploaded twice gives the same fingerprint."""

    rows: str
    # The event, or the order of the levels, is in the response's coding.
    response: str
    weights: str
    measure: Literal["mass", "density"]
    # None where the family has none. Such a model of the counts can meet one that knows their trials.
    trials: str | None
    # A digest of each row's fold. None where rows were left out singly.
    folds: str | None = None


def digest(values: Floats | Ints) -> str:
    # Adding zero makes -0.0 and 0.0 alike.
    return hashlib.sha256(np.asarray(values + 0.0, dtype="<f8").data).hexdigest()


def fingerprint(family: Family, observations: Observations) -> Fingerprint:
    return Fingerprint(
        rows=digest(observations.rows),
        response=digest(observations.response),
        weights=digest(observations.weights),
        measure="mass" if family.is_discrete else "density",
        trials=digest(observations.matrices.trials) if family.has_trials else None,
    )

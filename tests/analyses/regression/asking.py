"""Questions put to invented fits, and the same figures worked out on whole arrays."""

import numpy as np
import pytest

from riskfit.analyses import all_kinds
from riskfit.jobs import Parent, Sampler
from tests.analyses.regression.invented import table


def job_of(fit, data=None):
    data = table() if data is None else data
    return Parent("job_1", {"kind": "regression"}, Sampler(), lambda: data, fit.stored())


def ask(kind, fit, data=None, **options):
    parent, question = job_of(fit, data), all_kinds()[kind]
    return question.answer(parent, parent.table(), question.spec(parent=parent.id, **options))


def effect(fit, variable, start, end, data=None, **options):
    return ask("effects", fit, data, variable=variable, to=end, **{"from": start}, **options)


def column(data, name):
    return data[name].to_numpy()[:, None]


def of_group(fit, data, group="g", coefficient="Intercept"):
    """rows × draws."""
    return np.stack([fit[f"r_{group}[{level},{coefficient}]"] for level in data[group]])


def assert_describes(estimate, draws):
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.5, 0.025, 0.975])]
    found = [estimate.mean, estimate.sd, estimate.median, estimate.lower, estimate.upper]
    assert found == pytest.approx(expected, rel=1e-8, abs=1e-10)

"""Whether published estimates differ by more than their standard errors and the model allow."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import chdtrc

from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.sample import Sample, few_of
from riskfit.draws import Draws
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.findings import Finding

_DRAWS, _FALSE_ALARMS = 200, 0.005
_NAMES = ("study", "trial", "author", "paper", "source", "name", "id")


def _identifier(model: CheckedModel) -> str | None:
    """Finds a column with a value of its own for each estimate. The standard errors are the last resort."""
    response, inputs = model.design.response, {each.name for each in model.design.inputs}
    labels = [
        each.name
        for each in model.table
        if each.name not in {*inputs, *response.columns}
        and (each.dtype == pl.String or each.dtype.is_integer())
    ]
    labels.sort(key=lambda name: not any(word in name.lower() for word in _NAMES))
    errors = [name for name in names_in(parse(response.errors or "1")) if name not in response.columns]
    for name in (name for name in (*labels, *errors) if name in model.table):
        values = model.table.get_column(name).gather(model.observations.rows)
        if not values.has_nulls() and values.n_unique() == len(values):
            return name
    return None


def heterogeneity_findings(model: CheckedModel, sample: Sample, draws: Draws) -> Iterator[Finding]:
    """A model with no group always gets one, since a few studies can seldom show that they agree."""
    layout, count = model.design.layout, min(_DRAWS, draws.count)
    fitted = distributions(layout, sample.matrices, few_of(draws, count), count)
    assert fitted.family.errors
    scores = fitted.family.errors.normal_scores(sample.response[:, None], fitted.at(slice(None)))
    mean = layout.predictors[0]
    if mean.groups:
        q, df = float(np.median((scores**2).sum(axis=0))), len(sample)
        if chdtrc(df, q) > _FALSE_ALARMS:
            return
    else:
        q = float((scores.mean(axis=1) ** 2).sum())
        df = len(sample) - len(mean.coefficients) - bool(mean.intercept)
    if df < 1:
        return
    share, chance = max(1 - df / max(q, 1e-300), 0), chdtrc(df, q)
    test = f"Q is {q:,.1f} on {df:,} degrees of freedom, and I² is {share:.0%}"
    if chance <= 0.1:
        detail = (
            f"The estimates differ by more than their standard errors explain: {test}. "
            "This model leaves that "
            "out, so its intervals are too narrow and the largest studies count for too much."
        )
    else:
        detail = (
            "This model takes every study to measure the same effect. "
            f"The estimates do not rule that out ({test}), "
            "but so few rarely could. If the studies differ, its intervals are too narrow."
        )
    severity = "critical" if chance <= _FALSE_ALARMS and share >= 0.5 else "warning" if share else "info"
    found = finding(
        "heterogeneity", detail, remedies.grouped(model, name) if (name := _identifier(model)) else None
    )
    advice = (
        found.advice if name else "Add a column that names each estimate, and the term (1 | that column)."
    )
    yield found.model_copy(update={"severity": severity, "advice": advice})

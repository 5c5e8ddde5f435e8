import numpy as np
import pytest

from riskfit.analyses.regression import distributions as windows
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.analyses.regression.sums import expected_totals, plan_sum
from riskfit.model.families import FAMILIES
from tests.analyses.regression.invented import MODELS, invent

VARIANTS = [
    {"family": name, "link": link}
    for name, family in FAMILIES.items()
    for link in family.links
    if not family.has_baseline
]
VARIANTS += [
    {"family": "negbinomial", "parameter_formulas": {"shape": "~ x"}},
    {"family": "zero_inflated_poisson", "parameter_formulas": {"zi": "~ x"}},
]


def both_ways(fit):
    """Sums the rows into sets by two splits: as a question does, and from each row's own expected outcome."""
    design, seen = fit.built.design, fit.built.observations
    outcome, rows = outcome_of(design, None), np.arange(len(seen.rows))
    member = np.stack([rows % 3, 3 + rows // 25])
    plan = plan_sum(outcome, seen.matrices, seen.weights, member, 6)
    found = expected_totals(
        plan, distributions(design.layout, plan.matrices, fit.draws.of, fit.draws.count), outcome
    )
    plain = distributions(design.layout, seen.matrices, fit.draws.of, fit.draws.count)
    with np.errstate(over="ignore"):
        values = outcome.expected(plain.at(slice(0, len(rows))))
    return found, np.array([values[(member == each).any(axis=0)].sum(axis=0) for each in range(6)])


@pytest.mark.parametrize("model", VARIANTS, ids=str)
def test_sums_are_those_of_each_rows_expected_outcome(model):
    formula, spec = MODELS[model["family"]]
    found, plain = both_ways(invent(f"{formula.partition('~')[0]} ~ x + f + (1 + x | g)", **model, **spec))
    assert found == pytest.approx(plain, rel=1e-11, abs=1e-11)


def test_reading_a_window_at_a_time_changes_no_sum(monkeypatch):
    fit = invent("y ~ x + offset(log(t)) + (1 | g) + (1 | n)", family="poisson")
    monkeypatch.setattr(windows, "_WINDOW_CELLS", 2 * fit.draws.count)
    found, plain = both_ways(fit)
    assert found == pytest.approx(plain, rel=1e-11)


def test_a_sum_too_large_to_hold_is_infinite():
    fit = invent("y ~ x", family="poisson")
    fit.draws.view("b_Intercept")[:2] = 800, -800
    found, _ = both_ways(fit)
    assert np.isinf(found[:, 0]).all()
    assert not found[:, 1].any()

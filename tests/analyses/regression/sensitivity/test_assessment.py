import json

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.regression.sensitivity.assessment import sensitivity
from riskfit.engine.fit import fit as sample
from riskfit.jobs import Result, Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.convergence import convergence
from riskfit.posterior.summary import summarise
from tests.analyses.regression.invented import Fit, invent, of_family, table


def report_of(fit, data=None):
    stored = fit.stored()
    summary = summarise(fit.draws, fit.built.design.layout.classes(), convergence(fit.draws), 60, [])
    return sensitivity(
        Result({**stored.documents, "summary": summary}, stored.frames),
        table() if data is None else data,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_parameter_of_every_family_has_both_sensitivities(family):
    fit = of_family(family)
    report = report_of(fit)
    json.dumps(report.model_dump(), allow_nan=False)
    assert tuple(each.name for each in report.parameters) == fit.draws.names
    assert all(each.prior >= 0 and each.likelihood > 0 for each in report.parameters)


def test_a_parameter_that_the_data_cannot_see_is_put_down_to_its_prior():
    spread = np.random.default_rng(0).gamma(40, 1 / 40, (4, 1000))
    priors = {"sd": "gamma(40, 40)"}
    report = report_of(invent("y ~ (1 | g)", "poisson", fixed={"sd_g__Intercept": spread}, priors=priors))
    [found] = report.findings
    assert (found.code, "'sd_g__Intercept'" in found.detail) == ("weak_likelihood", True)
    layout = build_design(table(), RegressionSpec(**found.next_model)).design.layout
    assert layout.predictors[0].groups[0].sds[0].prior.arguments == (13.3, 13.3)


def test_unreliable_weights_give_a_finding_and_no_diagnosis():
    report = report_of(invent("y ~ x", "poisson", priors={"b": "normal(5, 0.001)"}))
    assert [each.code for each in report.findings] == ["unreliable_sensitivity"]
    assert not report.reliable
    assert not any(each.diagnosis for each in report.parameters)


def fitted_report(columns, formula, family, **spec):
    data = pl.DataFrame(columns)
    built = build_design(data, RegressionSpec(formula=formula, family=family, **spec))
    sampled, _ = sample(built.design.layout, built.observations, Sampler(seed=1, chains=2))
    return report_of(Fit(built, sampled.draws, data), data)


def counts(shape, rows=150):
    rng = np.random.default_rng(2)
    x = rng.normal(size=rows)
    return {
        "x": x,
        "g": np.arange(rows) % 3,
        "y": rng.poisson(np.exp(1 + x / 2) * rng.gamma(shape, 1 / shape, rows)),
    }


@pytest.mark.parametrize(
    ("formula", "family", "shape"),
    [
        ("y ~ x", "negbinomial", 5),
        ("y ~ x", "negbinomial", 1000),
        ("y ~ x + (1 | g)", "zero_inflated_negbinomial", 5),
    ],
)
def test_default_priors_raise_no_concern_in_a_sound_fit(formula, family, shape):
    report = fitted_report(counts(shape), formula, family)
    assert any(each.prior >= report.threshold for each in report.parameters)
    assert (report.findings, [each.name for each in report.parameters if each.diagnosis]) == ([], [])


@pytest.mark.parametrize(
    ("priors", "blamed"),
    [({"b": "normal(0, 10)"}, None), ({"b": "normal(0, 0.1)"}, "b_x"), ({"shape": "gamma(20, 20)"}, "shape")],
)
def test_a_callers_prior_is_blamed_only_for_what_it_does_itself(priors, blamed):
    report = fitted_report(counts(50), "y ~ x", "negbinomial", priors=priors)
    assert [(each.code, each.severity) for each in report.findings] == [
        ("prior_data_conflict", "warning")
    ] * bool(blamed)
    assert all(f"the prior of '{blamed}'," in each.advice for each in report.findings)


def test_a_default_that_the_data_contradict_is_blamed():
    report = fitted_report(counts(0.01, 600), "y ~ 1", "negbinomial")
    assert [(each.code, "'shape'" in each.detail) for each in report.findings] == [
        ("prior_data_conflict", True)
    ]


def test_a_coefficient_that_a_default_decides_gets_a_note():
    report = fitted_report({"x": [0, 1] * 20, "y": [3, 0, 5, 0] * 10}, "y ~ x", "poisson")
    assert [(each.code, each.severity) for each in report.findings] == [
        ("separation", "warning"),
        ("weak_likelihood", "info"),
    ]

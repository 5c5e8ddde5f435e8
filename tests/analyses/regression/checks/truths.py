"""Fits whose draws sit at chosen values, with outcomes that a test supplies: checks without a sampler."""

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.misfit import misfit_findings
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec
from tests.analyses.regression.invented import invent


def at(formula, family, columns, values, **spec):
    table = pl.DataFrame(columns)
    return table, invent(formula, family, table, fixed=values, **spec)


def findings(formula, family, columns, values, **spec):
    """By code. Every model that they propose must build."""
    table, fit = at(formula, family, columns, values, **spec)
    found, _ = misfit_findings(CheckedModel(fit.built.design, table, fit.built.observations), fit.draws, 1)
    for each in found:
        if each.next_model:
            build_design(table, RegressionSpec(**each.next_model))
    return {each.code: each for each in found}


def rng():
    return np.random.default_rng(11)

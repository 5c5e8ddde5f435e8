"""Results made from invented draws, so that what follows from them can be worked out by hand."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.loo import fingerprint, prepared_loo
from riskfit.analyses.regression.predictions.predict import predict
from riskfit.draws import Draws
from riskfit.engine.fit import Sampled
from riskfit.jobs import Result
from riskfit.model.build import Built, build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.convergence import convergence
from riskfit.posterior.diagnostics import diagnose
from riskfit.posterior.loo import loo_result

_CENTRES = {
    "sd": 0.8,
    "sds": 0.5,
    "cor": 0.0,
    "rho": 0.6,
    "zi": 0.3,
    "hu": 0.3,
    "oi": 0.3,
    "shape": 3,
    "phi": 5,
    "sigma": 1.3,
    "nu": 8,
}


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, 12, rows)
    return pl.DataFrame(
        {
            "x": rng.normal(size=rows).round(2),
            "f": np.resize(["a", "b", "c"], rows),
            "g": np.resize(["7", "8", "north", "south"], rows),
            "t": rng.uniform(0.5, 3, rows).round(2),
            "n": trials,
            "y": rng.binomial(trials, 0.3),
            "yes": rng.integers(0, 2, rows),
            "amount": rng.gamma(3, 0.5, rows),
            "grade": rng.choice(["low", "mid", "high"], rows),
            "w": rng.integers(1, 4, rows),
        }
    )


@dataclass(frozen=True)
class Fit:
    built: Built
    draws: Draws
    table: pl.DataFrame

    def __getitem__(self, name):
        return self.draws.of([name])[0]

    @property
    def sampled(self):
        return Sampled(
            self.draws, {"diverging": np.zeros(self.draws.values.shape[1:])}, (), {"sampling_s": 1}
        )

    def stored(self):
        diagnostics = diagnose(self.draws, convergence(self.draws), self.built.findings)
        documents = {"design": self.built.design, "diagnostics": diagnostics}
        plain = {name: record.model_dump(mode="json") for name, record in documents.items()}
        return Result(plain, {"draws": self.draws.to_frame()})

    def answer(self, rows, **options):
        return predict(self.stored(), pl.DataFrame(rows), PredictionOptions(**options), seed=1)

    def predict(self, rows, **options):
        return self.answer(rows, **options).data

    def means(self, rows, **options):
        return np.array([each.mean for each in self.predict(rows, **options)], dtype=float)

    def loo(self):
        layout, observations = self.built.design.layout, self.built.observations
        pointwise = prepared_loo(layout, observations, self.draws)(2)
        return loo_result(pointwise, fingerprint(self.built.design, observations))


def invent(formula, family, data=None, fixed=None, **spec):
    """Draws scatter a little about plausible values. `fixed` sets some parameters' draws."""
    data = table() if data is None else data
    built = build_design(data, RegressionSpec(formula=formula, family=family, **spec))
    layout, rng = built.design.layout, np.random.default_rng(5)
    cuts = {threshold.name: position - 0.5 for position, threshold in enumerate(layout.thresholds)}
    if layout.knots:
        cuts = {
            threshold.name: 1.8 * (knot - 0.5)
            for threshold, knot in zip(layout.thresholds, layout.knots, strict=True)
        }
    if family == "weibull":
        cuts = {"shape": 1.3, "b_Intercept": 0.7}
    values = [
        cuts.get(name, _CENTRES.get(kind, rng.normal(0, 0.3))) + rng.normal(0, 0.04, (4, 1000))
        for name, kind in layout.classes().items()
    ]
    draws = Draws(tuple(layout.classes()), np.stack(values))
    for name, value in (fixed or {}).items():
        draws.values[draws.names.index(name)] = value
    return Fit(built, draws, data)


# A formula for each family, and what else its spec needs.
MODELS = {
    name: (
        {
            "binary": "yes ~ x + (1 | g)",
            "successes": "y | trials(n) ~ x + (1 | g)",
            "count": "y ~ x + offset(log(t)) + (1 | g)",
            "ordered": "grade ~ x + (1 | g)",
        }.get(family.support, "amount ~ x + (1 | g)"),
        {"levels": ["low", "mid", "high"]} if family.support == "ordered" else {},
    )
    for name, family in FAMILIES.items()
}


def of_family(name, data=None):
    formula, spec = MODELS[name]
    return invent(formula, name, data, **spec)

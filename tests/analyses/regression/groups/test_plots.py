"""The funnel among few levels, where one level can move what is predicted of them all."""

import polars as pl

from riskfit.analyses.regression.groups.plots import SIDES, funnel
from riskfit.analyses.regression.job import REGRESSION
from riskfit.jobs import Parent, Sampler, Task
from riskfit.model.spec import RegressionSpec


def points(formula, **columns):
    table = pl.DataFrame(columns).with_columns(g=pl.int_range(pl.len()).cast(str))
    spec, sampler = RegressionSpec(formula=formula, family="poisson"), Sampler(seed=1, chains=2)
    job = Parent("", spec.model_dump(), sampler, lambda: table, REGRESSION.run(Task(table, spec, sampler)))
    [values] = funnel(job, "g")["data"]["values"]
    return pl.DataFrame({name: list(each) for name, each in values.items()}).sort("name")


def test_a_level_that_stands_out_does_not_widen_its_own_limits():
    y, w = [3048, 79, 47, 97, 72, 61, 62, 37], [0.63, 1.04, 1.03, 1.82, -0.39, 0.54, -0.37, -1.42]
    far = points("y ~ kind + w + (1 | g)", y=y, w=w, kind=list("abcabcab")).row(0, named=True)
    assert far["side"] == SIDES["high"]
    assert far["y"] > far["highest"]


def test_four_levels_are_each_expected_to_be_about_like_the_others():
    assert points("y ~ 1 + (1 | g)", y=[35, 55, 62, 90])["x"].is_between(35, 120).all()

import polars as pl

from tests.model.designs import TABLE, build, findings, names, refusal

GRADED = TABLE.with_columns(grade=pl.col("count").clip(0, 2))


def graded(terms, table=GRADED, **options):
    return build(f"grade ~ {terms}", "sratio", table, **options)


def test_each_threshold_has_its_own_coefficients():
    own = [f"bcs_{name}[{k}]" for k in (1, 2) for name in ("t", "b[v]", "t:b[v]")]
    expected = ["b_Intercept[1]", "b_Intercept[2]", "b_x", *own]
    assert names(graded("x + cs(t * b)")) == expected
    assert names(graded("x + t * b + cs(t) + cs(b + t:b)")) == expected


def test_a_prior_reaches_all_thresholds_or_one():
    priors = {"b": "normal(0, 1)", "bcs_a": "normal(0, 2)", "bcs_a[C][2]": "normal(0, 3)"}
    predictors = graded("cs(x + a)", priors=priors).design.layout.predictors
    scales = [[each.prior.arguments[1] for each in predictor.coefficients] for predictor in predictors]
    assert scales == [[], [1, 2, 2], [1, 2, 3]]


def test_a_level_that_never_passes_one_threshold_is_separation():
    capped = GRADED.with_columns(
        grade=pl.col("grade").clip(0, pl.when(pl.col("a") == "B").then(1).otherwise(2))
    )
    assert "is 'B' have no level above '1'" in findings(graded("cs(a)", capped))["separation"]
    assert not findings(graded("cs(a + x)"))


def test_other_families_refuse_effects_by_threshold():
    assert "use sratio" in refusal("grade ~ cs(x)", "cumulative", GRADED).detail
    assert "no thresholds" in refusal("count ~ cs(x)", "poisson").detail
    assert "main formula" in refusal("y ~ x", parameter_formulas={"sigma": "~ cs(x)"}).detail

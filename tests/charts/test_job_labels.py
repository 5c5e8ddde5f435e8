import pytest

from riskfit.charts.job_labels import job_labels

LONG = "died ~ age + sex + consciousness + aspirin"


@pytest.mark.parametrize(
    ("models", "labels"),
    [
        ([{"family": "poisson", "missing": "drop"}, {"family": "negbinomial"}], ["poisson", "negbinomial"]),
        ([{}, {"priors": {"sd": "normal(0, 1)"}}], ["defaults", "sd: normal(0, 1)"]),
        (
            [{"formula": LONG}, {"formula": f"{LONG} + (1 | ward)"}],
            ["… + aspirin", "… + aspirin + (1 | ward)"],
        ),
        ([{"features": list("abcd")}, {"features": list("ab")}], ["4 features", "features: a, b"]),
        ([{"family": "poisson"}] * 2, ["a", "b"]),
    ],
)
def test_jobs_with_no_name_go_by_what_sets_them_apart(models, labels):
    assert (
        list(job_labels({job: (None, model) for job, model in zip("ab", models, strict=True)}).values())
        == labels
    )

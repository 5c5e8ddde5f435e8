import time
from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats

from riskfit.analyses.regression.result import Fit, regression_result
from riskfit.errors import InputError
from riskfit.jobs import ignore_progress
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.convergence import convergence
from riskfit.posterior.estimates import Interval
from riskfit.posterior.summary import read_summary
from tests.analyses.regression.invented import invent, table


@pytest.fixture(autouse=True)
def _own_cores(monkeypatch, tmp_path):
    monkeypatch.setenv("RISKFIT_CACHE_DIR", str(tmp_path))


def result_of(fit, divergences=0, progress=ignore_progress):
    sampled = replace(fit.sampled, sample_stats={"diverging": (np.arange(4000) < divergences).reshape(4, -1)})
    return regression_result(Fit(fit.built, sampled, convergence(fit.draws)), fit.table, 1, progress)


def sound(formula):
    """With outcomes that the draws could have made."""
    data = table().with_columns(y=np.random.default_rng(0).poisson(2, 60))
    classes = invent(formula, "poisson", data).built.design.layout.classes()
    noise = np.random.default_rng(1).normal(0, 0.04, (len(classes), 4, 1000))
    centres = [0.7 * (name == "b_Intercept" or kind == "sd") for name, kind in classes.items()]
    return invent(formula, "poisson", data, dict(zip(classes, (noise.T + centres).T, strict=True)))


def findings(result):
    return [(finding["code"], finding["severity"]) for finding in result.document("diagnostics")["findings"]]


def test_a_sound_fit_stores_everything():
    result = result_of(sound("y ~ x + (1 | g)"))
    assert (result.failure, findings(result), result.document("diagnostics")["targets_met"]) == (
        None,
        [],
        True,
    )
    assert set(result.documents) == {"design", "summary", "diagnostics", "loo", "fingerprint", "suspicions"}
    assert set(result.frames) == {"draws", "sample_stats", "pointwise"}
    assert set(result.timings) == {"sampling_s", "loo_s", "checks_s", "summary_s"}


def test_a_summary_can_be_read_by_class_and_with_another_interval():
    skewed = np.random.default_rng(0).exponential(size=(4, 1000))
    result = result_of(invent("y ~ x + (1 | g)", "poisson", fixed={"sd_g__Intercept": skewed}))
    assert [each.class_ for each in read_summary(result).parameters] == ["b", "b", "sd", "r", "r", "r", "r"]
    [plain] = read_summary(result, ["sd"]).parameters
    assert [plain.lower, plain.median, plain.upper] == pytest.approx(np.quantile(skewed, [0.025, 0.5, 0.975]))
    [narrow] = read_summary(result, ["sd"], Interval(level=0.8, interval="hdi")).parameters
    assert [narrow.lower, narrow.upper] == pytest.approx(array_stats.hdi(skewed.ravel(), 0.8))
    assert narrow.rhat == plain.rhat == pytest.approx(array_stats.rhat(skewed))
    with pytest.raises(InputError, match="Did you mean 'sd'"):
        read_summary(result, ["SD"])


def test_chains_that_disagree_fail_and_name_the_parameter():
    apart = np.random.default_rng(0).normal(np.arange(4)[:, None], 1, (4, 1000))
    result = result_of(invent("y ~ x", "poisson", fixed={"b_x": apart}))
    assert (result.failure.code, "b_x" in result.failure.detail) == ("not_converged", True)
    assert findings(result) == [("high_rhat", "critical"), ("low_ess", "critical")]
    assert "draws" in result.frames
    assert "loo" not in result.documents


@pytest.mark.parametrize(("divergences", "severity"), [(40, "warning"), (41, "critical")])
def test_divergences_warn_up_to_one_in_a_hundred_and_then_fail(divergences, severity):
    result = result_of(sound("y ~ x"), divergences)
    assert findings(result) == [("divergences", severity)]
    assert result.document("summary")["findings"] == result.document("diagnostics")["findings"]
    assert result.document("diagnostics")["converged"] == (result.failure is None) == (severity == "warning")


def test_a_parameter_that_never_moves_fails_the_fit():
    result = result_of(invent("amount ~ x", "gaussian", fixed={"sigma": 1e-51}))
    assert (result.failure.code, "sigma" in result.failure.detail) == ("not_converged", True)
    assert findings(result) == [("stuck", "critical")]


def test_a_failure_advises_on_its_cause_and_not_on_a_symptom():
    apart = np.random.default_rng(0).normal(np.arange(4)[:, None], 0.1, (4, 1000))
    result = result_of(invent("amount ~ x", "gaussian", fixed={"sigma": 1e-51, "b_x": apart}))
    assert "give the response exactly" in result.failure.detail
    assert "sampler.draws" not in result.failure.detail


def test_a_prior_only_fit_says_so_and_has_no_loo():
    result = result_of(invent("y ~ x", "poisson", prior_only=True))
    assert ("prior_only", "info") in findings(result)
    assert "loo" not in result.documents


def test_progress_can_stop_loo_part_way():
    def stop(stage, fraction):
        if fraction > 0.9:
            raise TimeoutError(stage)

    with pytest.raises(TimeoutError, match="loo"):
        result_of(invent("y ~ x", "poisson"), progress=stop)


def test_a_job_that_is_stopped_while_it_waits_for_the_checks_stops_them_too(monkeypatch):
    pieces = []

    def slow_checks(*_):
        pieces.extend(map_pieces(time.sleep, [0.01] * 3000))

    def stop(stage, fraction):
        if stage == "checks" and len(pieces) > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr("riskfit.analyses.regression.result.misfit_findings", slow_checks)
    with pytest.raises(KeyboardInterrupt):
        result_of(invent("y ~ x", "poisson"), progress=stop)
    assert len(pieces) < 3000

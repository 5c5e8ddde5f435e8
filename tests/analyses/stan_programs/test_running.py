"""What users' programs do to the runner and to the summary."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from scipy import stats

from harness.deployment import is_running, until
from riskfit import toolchain
from riskfit.analyses.hypotheses import HypothesisOptions, hypotheses
from riskfit.analyses.stan_programs import cmdstan, executables
from riskfit.analyses.stan_programs.job import STAN
from riskfit.analyses.stan_programs.process import RunnerError
from riskfit.charts.plot import PlotOptions
from riskfit.errors import InputError
from riskfit.jobs import Sampler
from riskfit.posterior.estimates import Interval
from riskfit.posterior.export import export_draws
from riskfit.posterior.summary import read_summary
from tests.analyses.stan_programs.asking import (
    AWKWARD,
    CALM,
    SMALL,
    checked,
    findings_of,
    fitted,
    predicted,
    summary_of,
)

SIMULATION = "data { real<lower=0> rate; } generated quantities { int crashes = poisson_rng(rate); }"


def awkward(sampler=SMALL, options=None, **data):
    return fitted(checked(AWKWARD), data=CALM | data, sampler=sampler, options=options or {})


@pytest.fixture(scope="module")
def calm():
    return awkward()


def test_constants_and_undefined_quantities_do_not_fail_a_fit(calm):
    summary, diagnostics = summary_of(calm), calm.results.document("diagnostics")
    assert diagnostics["converged"]
    assert diagnostics["min_ess_bulk"] > 400
    for name in ("constant", "L[1,1]", "L[1,2]", "R[2,2]", "undefined", "endless"):
        assert summary[name]["rhat"] is None, name
    assert (summary["constant"]["median"], summary["undefined"]["mean"], summary["endless"]["mean"]) == (
        0.1,
        None,
        None,
    )
    finding = findings_of(calm)["undefined_quantity"]
    assert (finding["severity"], "'undefined' and 'endless'" in finding["detail"]) == ("info", True)


def test_matrices_tuples_and_complex_numbers_keep_stans_names(calm):
    expected = {"grid[1,3]": 13, "grid[2,1]": 21, "turned[2].real": -2, "turned[2].imag": 1}
    expected |= {"nested[2].1": 4, "nested[1].2[2]": 3, "draw__": 0}
    summary = summary_of(calm)
    assert {name: summary[name]["median"] for name in expected} == expected
    assert summary["pair.2[2]"]["mean"] == pytest.approx(20, abs=0.15)
    assert summary["pair.2[2]"]["class"] == "pair"
    (tested,) = hypotheses(calm.results, HypothesisOptions(hypotheses=["pair.2[2] - pair.2[1] > 10"])).data
    assert tested.probability == pytest.approx(0.5, abs=0.07)


def test_the_posterior_and_loo_of_a_normal_mean_are_the_exact_ones(calm):
    y = np.array(CALM["y"])
    centre = summary_of(calm)["centre"]
    assert (centre["mean"], centre["sd"]) == pytest.approx((y.mean(), 0.5), abs=0.05)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 3, np.sqrt(1 + 1 / 3))
    assert calm.results.frame("pointwise")["elpd"].to_numpy() == pytest.approx(exact, abs=0.1)
    assert not any(name.startswith("log_lik") for name in summary_of(calm))


def test_every_plot_and_the_report_are_drawn_from_what_varies(calm):
    for plot in STAN.plots_of(calm).values():
        assert plot.chart(calm)["description"]
    assert "u[1]" in str(STAN.plots_of(calm)["trace"].chart(calm))
    with pytest.raises(InputError, match="undefined is not finite"):
        STAN.plots_of(calm)["density"].chart(calm, PlotOptions(parameters=["undefined"]))
    assert STAN.report(calm).answer[0].startswith("Under this Stan program, b x is 0.")


def test_the_draws_are_those_of_cmdstan_alone_to_the_last_bit(calm, tmp_path):
    data = CALM | {"N": 4, "settings": {"1": 1, "2": [10, 20]}}
    (tmp_path / "data.json").write_text(json.dumps(data))
    # With 18 digits the numbers are written by the C library, and not by digits.cpp.
    words = "id=2 sample num_samples=500 random seed=1 data file=data.json output sig_figs=18"
    subprocess.run(
        [executables.executable_path(AWKWARD), *words.split()], cwd=tmp_path, check=True, capture_output=True
    )
    alone = pl.read_csv(tmp_path / "output.csv", comment_prefix="#", columns=["b_x", "noisy"])
    assert calm.results.frame("draws").filter(chain=2).select("b_x", "noisy").equals(alone)


def test_a_response_near_a_billion_keeps_its_digits_and_a_long_seed_is_taken():
    job = awkward(Sampler(seed=2**52, chains=2, draws=500), y=[1e9 + each for each in CALM["y"]])
    centre = summary_of(job)["centre"]
    assert (centre["mean"] - 1e9, centre["sd"]) == pytest.approx((1.375, 0.5), abs=0.05)
    assert centre["rhat"] < 1.01


def test_stans_options_reach_the_sampler():
    options = {"max_treedepth": 2, "thin": 2, "metric": "dense_e", "iter_warmup": 300, "retry": "never"}
    job = awkward(options=options | {"inits": {"b_x": 0.2, "pair": [0, [10, 20]]}})
    assert job.results.frame("sample_stats")["tree_depth"].max() == 2
    assert job.results.frame("draws").height == 1000
    assert "max_treedepth" in findings_of(job)


def test_a_print_at_every_step_is_borne_and_the_first_lines_are_kept():
    messages = awkward(mode=3).results.document("messages")
    assert messages["data"][0] == {"text": "Read 4 rows, é \\", "count": 2, "in_sampling": False}
    assert (len(messages["data"]), messages["data"][-1]["text"][:6]) == (100, "b_x is")
    assert messages["left_out"] > 10_000


def test_rejections_while_sampling_fail_the_fit_with_stans_reason():
    failure = awkward(limit=0, options={"retry": "never"}).results.failure
    assert failure.code == "not_converged"
    assert "Stan said: Too far (line 44, column 22)" in failure.detail


def test_an_error_in_the_generated_quantities_is_a_warning_with_stans_reason():
    job = awkward(mode=11)
    finding = findings_of(job)["undefined_quantity"]
    assert finding["severity"] == "warning"
    assert summary_of(job)["noisy"]["lower"] is None
    assert read_summary(job.results, ["noisy"], Interval(level=0.5)).parameters[0].lower is None
    with pytest.raises(InputError, match="noisy is undefined"):
        hypotheses(job.results, HypothesisOptions(hypotheses=["b_x > 0 and noisy > 0"]))
    assert "normal_rng: Scale parameter is -" in finding["detail"]


def test_a_fit_that_would_fail_is_sampled_again_and_a_funnel_still_fails():
    stunted = awkward(options={"adapt_delta": 0.2}).results
    assert stunted.document("diagnostics")["targets_met"]
    assert stunted.document("diagnostics")["retries"][0].startswith("Sampled again with smaller steps")
    funnel = awkward(mode=8, options={"retry": "never"})
    assert funnel.results.failure.code == "not_converged"
    assert findings_of(funnel)["low_ess"]["next_model"]["options"] != funnel.model["options"]
    assert list(STAN.plots_of(funnel)) == ["trace", "rank"]


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        ({"mode": 1}, "program_failed", "No good: 4 (line 19, column 17)"),
        ({"mode": 2}, "cannot_sample", "Its last reason was: Never (line 42, column 17)"),
        ({"mode": 10}, "program_failed", "Gave up (line 45"),
        ({"mode": 7}, "program_crashed", "SIGSEGV"),
        ({"mode": 6, "y": [0.123456] * 1000}, "output_limit", "printed over 2 MB"),
        ({"width": 300_000}, "output_limit", "1,000 draws of 300,0"),
    ],
)
def test_a_program_that_goes_wrong_fails_in_plain_words(data, code, words, monkeypatch):
    monkeypatch.setattr(cmdstan, "MOST_PRINTED_MB", 2)
    with pytest.raises(InputError) as raised:
        awkward(**data)
    assert (raised.value.code, words in raised.value.detail) == (code, True), raised.value.detail
    assert "/tmp" not in raised.value.detail


def test_a_program_sees_no_environment_and_works_in_a_folder_that_goes_with_it(monkeypatch):
    monkeypatch.setenv("RISKFIT_DATABASE_URL", "a secret")
    executable, seen = str(executables.compiled(AWKWARD, lambda: None)), []

    def stop_at_first_chain(stage, fraction):
        for child in psutil.Process().children(recursive=True):
            if child.cmdline()[:2] == [executable, "id=1"]:
                seen.extend([child, child.environ(), child.cwd(), child.parent().environ()])
                raise InterruptedError

    with pytest.raises(InterruptedError):
        fitted(checked(AWKWARD), data=CALM | {"mode": 5}, progress=stop_at_first_chain)
    chain, environment, folder, of_runner = seen
    assert environment == {"STAN_NUM_THREADS": "1"}
    assert "RISKFIT_DATABASE_URL" not in of_runner
    assert not Path(folder).exists()
    assert until(lambda: not is_running(chain.pid))


def test_generated_quantities_are_worked_out_again_from_parameters_of_every_type(calm):
    again = predicted(calm, variable="R", draws=True).data
    assert [each.name for each in again] == ["R[1,1]", "R[2,1]", "R[1,2]", "R[2,2]"]
    assert again[1].draws == pytest.approx(calm.results.frame("draws")["R[2,1]"].to_list(), abs=1e-12)
    failing = predicted(calm, variable="noisy", data={"mode": 11})
    assert failing.data[0].mean is None
    assert "Scale parameter" in failing.findings[-1].detail


def test_two_jobs_compile_once_and_a_program_needs_no_parameters(monkeypatch):
    executables.executable_path(SIMULATION).unlink(missing_ok=True)
    compiles, real = [], executables._compile
    monkeypatch.setattr(executables, "_compile", lambda *given: compiles.append(real(*given)))
    with ThreadPoolExecutor(2) as pool:
        jobs = list(pool.map(lambda rate: fitted(checked(SIMULATION), data={"rate": rate}), (4, 100)))
    stages = set()
    jobs.append(
        fitted(checked(SIMULATION), data={"rate": 1e-12}, progress=lambda stage, _: stages.add(stage))
    )
    assert (len(compiles), "compiling" in stages) == (1, False)
    assert [job.results.failure for job in jobs] == [None] * 3
    assert [summary_of(job)["crashes"]["sd"] for job in jobs] == pytest.approx([2, 10, 0], rel=0.1)
    assert predicted(jobs[0], data={"rate": 25}).data[0].mean == pytest.approx(25, abs=0.6)
    assert (
        b"".join(export_draws(jobs[0].results, "job_1", "netcdf", (), lambda: STAN.outcomes(jobs[0])))[1:4]
        == b"HDF"
    )
    assert STAN.report(jobs[2]).answer == ["Under this Stan program, crashes is 0 (0 to 0)."]


def test_faulty_cpp_fails_the_job_but_a_fault_of_the_machine_is_left_to_be_retried(monkeypatch, tmp_path):
    # stanc's own faults come and go with its version, so the compiler meets one in a header.
    header, environment = tmp_path / "faulty.hpp", toolchain.build_environment()
    environment["CXXFLAGS"] += f" -Wfatal-errors -include {header}"
    monkeypatch.setattr(toolchain, "build_environment", lambda: environment)
    monkeypatch.setattr(executables, "_home", lambda: tmp_path)
    with pytest.raises(RunnerError, match="No such file"):
        executables.compiled(SIMULATION, lambda: None)
    header.write_text("int x = undeclared;")
    with pytest.raises(InputError) as raised:
        executables.compiled(SIMULATION, lambda: None)
    assert (raised.value.code, executables.executable_path(SIMULATION).exists()) == ("compile_failed", False)


def test_only_the_executables_that_were_used_last_are_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(executables, "_home", lambda: tmp_path)
    monkeypatch.setattr(executables, "MOST_KEPT", 2)
    monkeypatch.setattr(executables, "_compile", lambda code, path, tick: path.touch())
    for age, code in enumerate("ab"):
        os.utime(executables.compiled(code, lambda: None), (age, age))
    for code in "ac":
        executables.compiled(code, lambda: None)
    assert [executables.executable_path(code).exists() for code in "abc"] == [True, False, True]

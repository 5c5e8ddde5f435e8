"""An analysis that takes no time, and misbehaves on request. Nothing outside this file names it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from riskfit.analyses import Kind
from riskfit.analyses.questions import QuestionSpec, question, result_of
from riskfit.charts import chart as c
from riskfit.charts.plot import Plot
from riskfit.charts.report import Report, Section
from riskfit.draws import Draws
from riskfit.errors import InputError
from riskfit.jobs import Failure, Input, Resolved, Result
from riskfit.records import Record, Request

# Stands for a chain: it dies with its parent, holds `argv[1]` MB, and otherwise never ends.
CHAIN = (
    "import ctypes, sys, time; ctypes.CDLL(None).prctl(1, 9); "
    "held = b'x' * (int(sys.argv[1]) << 20); time.sleep(600)"
)


class ToySpec(Request):
    kind: Literal["toy"]
    column: str = "x"
    priors: dict[str, str] = {}  # noqa: RUF012
    parent: str | None = None
    seconds: float = 0
    # It runs until this file exists.
    until: str | None = None
    # Then it computes for this much CPU time.
    cpu_s: float = 0
    # Each attempt adds a line here: its process, its chain's, and its scratch directory.
    trace: str | None = None
    chain_mb: int | None = None
    result_mb: int = 0
    # Checking the spec adds its process to this file, takes this much memory and waits for this file.
    check_trace: str | None = None
    check_mb: int = 0
    check_until: str | None = None
    fault: Literal["bad_input", "bug", "deaf", "killed", "not_converged"] | None = None


def _check_slowly(spec):
    if spec.check_trace:
        with Path(spec.check_trace).open("a") as trace:
            print(os.getpid(), file=trace)
    held = [b"x" * 2**20 + bytes([at % 256]) for at in range(spec.check_mb)]
    time.sleep(0.3 if held else 0)
    while spec.check_until and not Path(spec.check_until).exists():
        time.sleep(0.02)


def resolve(task):
    _check_slowly(task.spec)
    if task.spec.column not in task.table.columns:
        raise InputError("unknown_column", f"There is no column '{task.spec.column}'.", "/column")
    spec = task.spec.model_copy(
        update={"priors": {"mean": f"normal(0, {task.table.height})"} | task.spec.priors}
    )
    return Resolved(spec, ["mean"], [Input(name=spec.column, type="number")])


def _linger(task, chain):
    spec, started = task.spec, time.monotonic()
    while time.monotonic() - started < spec.seconds or (spec.until and not Path(spec.until).exists()):
        if chain and chain.poll() is not None:
            raise RuntimeError("The chain died.")
        if spec.fault != "deaf":
            task.progress("sampling", min(0.9, (time.monotonic() - started) / 10))
        time.sleep(0.02)
    done_at = time.thread_time() + spec.cpu_s
    while time.thread_time() < done_at:
        task.progress("computing", 0.9)


def run(task):
    spec, chain = task.spec, None
    task.progress("preparing", 0)
    scratch = tempfile.mkdtemp()
    if spec.chain_mb is not None:
        chain = subprocess.Popen([sys.executable, "-IS", "-c", CHAIN, str(spec.chain_mb)])
    if spec.trace:
        with Path(spec.trace).open("a") as trace:
            print(os.getpid(), chain.pid if chain else 0, scratch, file=trace)
    try:
        _linger(task, chain)
    finally:
        if chain:
            chain.kill()
            chain.wait()
    if spec.fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if spec.fault == "bug":
        raise ZeroDivisionError("at /a/private/path")
    if spec.fault == "bad_input":
        raise InputError("bad_row", "Row 3 is no good.")
    mean = task.parent.results.document("toy")["mean"] + 1 if task.parent else task.table[spec.column].mean()
    draws = np.random.default_rng(task.sampler.seed).normal(mean, 1, task.sampler.chains * task.sampler.draws)
    failure = Failure(code="not_converged", detail="R-hat is 2.") if spec.fault == "not_converged" else None
    frames = {"draws": Draws(("mean",), draws.reshape(1, task.sampler.chains, -1)).to_frame()}
    if spec.result_mb:
        frames["bulk"] = pl.DataFrame(np.random.default_rng(1).random((2**17, spec.result_mb)))
    documents = {"toy": {"mean": mean}, "summary": {"parameters": [{"name": "mean"}]}}
    return Result(documents, frames, {"toy_s": 0.0}, failure)


class ScaledSpec(QuestionSpec):
    kind: Literal["toy_scaled"] = "toy_scaled"
    factor: float


class Scaled(Record):
    mean: float


def _scaled(parent, table, spec):
    return Scaled(mean=spec.factor * parent.results.document("toy")["mean"])


def _scaled_report(job):
    return Report("A scaled mean", [f"It is {result_of(job, Scaled).mean:g}."], [], [])


def _chart(job, options):
    data = c.rows([job.results.document("toy")])
    return c.chart("The mean", [], data | c.view(c.layer("circle", x=c.number("mean", "Mean"))))


MEAN = Plot("mean", "The column's mean", _chart)


def report(job):
    return Report("A toy", ["It has a mean."], [Section("The mean", [MEAN.chart(job)])], [])


KINDS = (
    Kind("toy", ToySpec, resolve, run, ("summary", "diagnostics", "draws"), [MEAN], report),
    question(ScaledSpec, _scaled, lambda: [Scaled], _scaled_report, _scaled),
)

"""Runs chains as child processes, across the cores. All passes through pipes, so no file is left behind."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Floats
from riskfit.engine.bundle import END, STATS, pack
from riskfit.engine.cores import core_count, cores
from riskfit.engine.program import Program
from riskfit.errors import InputError

MAX_TREE_DEPTH = 10
# Fewer cells than this do not repay a second thread.
_CELLS_A_THREAD = 8192
_TICK_S = 0.1
# The exit status of a chain that found the model at fault, so that another attempt would do no better.
# It is not 1, with which OpenMP exits when it has no memory for a thread.
_REFUSED = os.EX_DATAERR
# An idle thread spins for about one gradient. OpenMP's default is ruinous when something else wants the core.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}


class ChainLostError(Exception):
    """A chain was killed, crashed or ran out of memory before it had written all its draws."""


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class Round:
    """One run of every chain."""

    seed: tuple[int, int]  # the job's, and the round's number
    windows: tuple[int, ...]  # of warm-up
    acceptance: float
    draws: int
    thin: int = 1


@dataclass(frozen=True)
class Chain:
    values: Floats  # draws × (STATS, then the program's outputs)
    state: Floats  # from which a later round carries on
    gradients: int
    cpu_s: float


@dataclass
class _Watch:
    """What the chains' threads share with the one that reports progress."""

    done: list[float]
    is_stopped: threading.Event = field(default_factory=threading.Event)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    # Held to start, kill or reap a process, so that none is missed and no reused ID is signalled.
    lock: threading.Lock = field(default_factory=threading.Lock)

    def check(self) -> None:
        if self.is_stopped.is_set():
            raise _StoppedError

    def stop(self) -> None:
        with self.lock:
            self.is_stopped.set()
            for process in self.processes:
                process.kill()


def _settings(program: Program, plan: Round, chain: int, threads: int, state: Floats | None) -> bytes:
    settings: dict[str, ArrayLike] = {
        "run.seed": np.random.SeedSequence([*plan.seed, chain]).generate_state(4) >> 1,
        "run.start": program.starts[chain % len(program.starts)],
        "run.windows": np.array(plan.windows, dtype=np.int64),
        "run.acceptance": plan.acceptance,
        "run.draws": plan.draws,
        "run.thin": plan.thin,
        "run.max_depth": MAX_TREE_DEPTH,
        "run.threads": threads,
    }
    return pack(settings if state is None else settings | {"run.state": state}) + END


def _run_chain(
    executable: Path, program: Program, plan: Round, chain: int, state: Floats | None, watch: _Watch
) -> Chain:
    warmup, width = sum(plan.windows), len(STATS) + len(program.outputs)
    output = np.empty(warmup + plan.draws * width + 2 + 2 * program.size + program.dense**2)
    buffer, filled = output.data.cast("B"), 0
    most = max(1, min(core_count() // len(watch.done), program.cells // _CELLS_A_THREAD))
    with cores(most) as threads:
        with watch.lock:
            watch.check()
            pipe = subprocess.PIPE
            command = [str(executable), "sample"]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=_ENVIRONMENT)
            watch.processes.append(process)
        assert process.stdin is not None
        assert process.stderr is not None
        with process:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines([program.data, _settings(program, plan, chain, threads, state)])
            while count := cast(BufferedReader, process.stdout).readinto1(buffer[filled:]):
                filled += count
                iterations = min(filled / 8, warmup) + max(filled / 8 - warmup, 0) / width * plan.thin
                watch.done[chain] = min(iterations / (warmup + plan.draws * plan.thin), 1)
            complaint = process.stderr.read().decode(errors="replace").strip()
            with watch.lock:
                watch.check()
                watch.processes.remove(process)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode == _REFUSED:
        detail = f"The sampler could not start: {complaint}. Look for extreme values and very tight priors."
        raise InputError("cannot_sample", detail)
    if filled < len(buffer):
        raise ChainLostError(f"A chain ended with status {process.returncode}. {complaint}")
    values, (gradients,), end_state = np.split(output[warmup:], [plan.draws * width, plan.draws * width + 1])
    return Chain(values.reshape(-1, width), end_state.copy(), int(gradients), usage.ru_utime + usage.ru_stime)


def run_round(
    executable: Path,
    program: Program,
    plan: Round,
    states: Sequence[Floats | None],
    report: Callable[[float], None],
) -> list[Chain]:
    """Each chain carries on from its state, if it has one. `report` takes the share done, and may raise."""
    watch = _Watch([0.0] * len(states))
    with ThreadPoolExecutor(min(len(states), core_count())) as pool:
        try:
            futures = [
                pool.submit(_run_chain, executable, program, plan, chain, state, watch)
                for chain, state in enumerate(states)
            ]
            while True:
                finished, running = wait(futures, _TICK_S, FIRST_EXCEPTION)
                chains = [future.result() for future in futures if future in finished]
                if not running:
                    return chains
                report(sum(watch.done) / len(states))
        finally:
            watch.stop()

"""Runs chains in a child process for each core. All passes through pipes, so no file is left behind."""

import fcntl
import os
import subprocess
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.engine.bundle import END, STATS, pack
from riskfit.engine.cores import core_count, cores
from riskfit.engine.program import Program
from riskfit.errors import InputError
from riskfit.posterior.chunks import chunks

Process = subprocess.Popen[bytes]

MAX_TREE_DEPTH = 10
# Fewer cells than this do not repay a second thread.
_CELLS_A_THREAD = 8192
_TICK_S = 0.1
# Draws are put in their places a block at a time, so that a chain's output is never held twice.
_VALUES_A_BLOCK, _FEWEST_DRAWS_A_BLOCK = 2**17, 32
# Linux's default limit for a process without privileges.
_PIPE_BYTES = 2**20
# The exit status of a chain that found the model at fault, so that another attempt would do no better.
# It is not 1, with which OpenMP exits when it has no memory for a thread.
_REFUSED = os.EX_DATAERR
# An idle thread spins for about one gradient. OpenMP's default is ruinous when something else wants the core.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}
# NUTS frees its vectors after each draw, and glibc would give them back and fault them in again (mallopt(3)).
_ENVIRONMENT |= {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class ChainLostError(Exception):
    """A chain was killed, crashed or ran out of memory before it had written all its draws."""


@dataclass(frozen=True)
class Round:
    """One run of every chain."""

    seed: tuple[int, int]  # the job's, and the round's number
    windows: tuple[int, ...]  # of warm-up
    acceptance: float
    needs_nuts: bool = False  # otherwise each chain's warm-up decides
    thin: int = 1
    first: int = 0  # the draws before this one are kept from earlier rounds


@dataclass(frozen=True)
class Output:
    """Where the chains write."""

    stats: Draws
    draws: Draws


@dataclass(frozen=True)
class Chain:
    state: Floats  # from which a later round carries on
    gradients: int
    cpu_s: float


def _settings(program: Program, plan: Round, chain: int, draws: int, state: Floats | None) -> bytes:
    settings: dict[str, ArrayLike] = {
        "seed": np.random.SeedSequence([*plan.seed, chain]).generate_state(2),
        "start": program.starts[chain % len(program.starts)],
        "windows": np.array(plan.windows, dtype=np.int64),
        "acceptance": plan.acceptance,
        "nuts": plan.needs_nuts,
        "draws": draws,
        "thin": plan.thin,
        "max_depth": MAX_TREE_DEPTH,
    }
    return pack(settings if state is None else settings | {"state": state}) + END


def _blocks(
    stream: BufferedReader, shapes: Sequence[tuple[int, int]], read: Callable[[float], None]
) -> Iterator[Floats]:
    """Yields an array of each shape, unless the stream ends first. `read` is told of every row that comes."""
    for shape in shapes:
        block, filled = np.empty(shape), 0
        buffer = block.reshape(-1).view(np.uint8).data
        while filled < len(buffer):
            if not (count := stream.readinto1(buffer[filled:])):
                return
            filled += count
            read(count / block[0].nbytes)
        yield block


def _collect(
    stream: BufferedReader, program: Program, plan: Round, chain: int, output: Output, done: list[float]
) -> Floats | None:
    """Reads a chain's draws into their places, and returns what it wrote after them, if it got that far."""
    warmup, width, end = sum(plan.windows), len(STATS) + len(program.outputs), output.draws.values.shape[2]
    parts = chunks(end - plan.first, 1, max(_VALUES_A_BLOCK // width, _FEWEST_DRAWS_A_BLOCK))
    shapes = [(warmup, 1), *((part.stop - part.start, width) for part in parts)]
    rows = 0.0

    def read(count: float) -> None:
        nonlocal rows
        rows += count
        iterations = min(rows, warmup) + max(rows - warmup, 0) * plan.thin
        done[chain] = min(iterations / (warmup + (end - plan.first) * plan.thin), 1)

    blocks = _blocks(stream, [*shapes, (1, 3 + 2 * program.size + program.dense**2)], read)
    next(blocks, None)
    for part, block in zip(parts, blocks, strict=False):
        output.stats.put(chain, plan.first + part.start, block[:, : len(STATS)].T)
        output.draws.put(chain, plan.first + part.start, program.parameters(block[:, len(STATS) :]))
    return next(blocks, [None])[0]


def _run_chains(
    process: Process,
    program: Program,
    plan: Round,
    waiting: Iterator[tuple[int, Floats | None]],
    output: Output,
    done: list[float],
) -> dict[int, Chain]:
    """One process takes chain after chain, since starting it costs as much as half a small chain."""
    assert process.stdin is not None
    assert process.stderr is not None
    draws, chains = output.draws.values.shape[2] - plan.first, {}
    most = max(1, min(core_count() // len(done), program.cells // _CELLS_A_THREAD))
    stream = cast(BufferedReader, process.stdout)
    # A wider pipe lets the chain go on while a block is put away. Linux refuses once a user has many.
    with suppress(PermissionError):
        fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with cores(most) as threads, suppress(BrokenPipeError), process.stdin:
        process.stdin.writelines([program.data, pack({"run.threads": threads}), END])
        for chain, state in waiting:
            process.stdin.write(_settings(program, plan, chain, draws, state))
            process.stdin.flush()
            if (ending := _collect(stream, program, plan, chain, output, done)) is None:
                break
            chains[chain] = Chain(ending[2:], int(ending[0]), float(ending[1]))
        else:
            return chains
    complaint = process.stderr.read().decode(errors="replace").strip()
    if process.wait() == _REFUSED:
        detail = f"The sampler could not start: {complaint}. Look for extreme values and very tight priors."
        raise InputError("cannot_sample", detail)
    raise ChainLostError(f"A chain ended with status {process.returncode}. {complaint}")


class Samplers(ExitStack):
    """A fit's processes. The first round's start on entry, and so load while the mode is found."""

    def __init__(self, executable: Path, chains: int) -> None:
        super().__init__()
        self._command, self._count = [str(executable), "sample"], min(chains, core_count())

    def __enter__(self) -> Self:
        self._ready = self._start()
        return self

    def _start(self) -> list[Process]:
        processes, pipe = [], subprocess.PIPE
        for _ in range(self._count):
            process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=pipe, env=_ENVIRONMENT)
            processes.append(self.enter_context(process))
            self.callback(process.kill)
        return processes

    def run_round(
        self,
        program: Program,
        plan: Round,
        states: Sequence[Floats | None],
        output: Output,
        report: Callable[[float], None],
    ) -> list[Chain]:
        """Each chain carries on from any state that it has. `report` takes the share done, and may raise."""
        processes, self._ready = self._ready or self._start(), []
        done, waiting = [0.0] * len(states), iter(list(enumerate(states)))
        with ThreadPoolExecutor(len(processes)) as pool:
            try:
                futures = [
                    pool.submit(_run_chains, each, program, plan, waiting, output, done) for each in processes
                ]
                while True:
                    finished, running = wait(futures, _TICK_S, FIRST_EXCEPTION)
                    chains = ChainMap(*(future.result() for future in finished))
                    if not running:
                        return [chains[chain] for chain in range(len(states))]
                    report(sum(done) / len(states))
            finally:
                for process in processes:
                    process.kill()

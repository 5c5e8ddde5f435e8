"""One run of a compiled program, held to its limits on output, with Stan's failures put in plain words."""

import json
import re
import signal
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from riskfit.analyses.stan_programs.literals import as_json
from riskfit.analyses.stan_programs.output import (
    Messages,
    console_lines,
    header_of,
    read_draws,
    read_messages,
)
from riskfit.analyses.stan_programs.process import Refusal, run, scratch_folder
from riskfit.analyses.stan_programs.types import Values
from riskfit.draws import Draws
from riskfit.engine.chains import ChainLostError
from riskfit.errors import InputError

MOST_VALUES = 250_000_000
MOST_PRINTED_MB = 64
_ITERATION = re.compile(rb"Chain \[(\d+)\] Iteration: +(\d+) / (\d+) ")
# A program can bring these on itself. Any other signal came from outside, and may not come again.
_CRASHES = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)


def check_room(width: int, draws: int) -> None:
    if width * draws > MOST_VALUES:
        raise InputError(
            "output_limit",
            f"{draws:,} draws of {width:,} values are more than the {MOST_VALUES:,} numbers that a program "
            "may write. Ask for fewer draws or rows, or put braces round the variables that need not be "
            "stored.",
        )


def stan_seed(seed: int) -> int:
    """Stan's seeds have 32 bits. One that fits is kept, so that CmdStan alone gives the same draws."""
    return seed if seed < 2**32 else int(np.random.SeedSequence(seed).generate_state(1)[0])


def without_parameters(draws: int) -> dict[str, Any]:
    """The arguments of `sample` for a program that only generates."""
    return {"iter_sampling": draws, "iter_warmup": 0, "fixed_param": True, "adapt_engaged": False}


class _Watch:
    def __init__(self, folder: Path, chains: int, draws: int, report: Callable[[float], None]) -> None:
        self._folder, self._chains, self._draws, self._report = folder, chains, draws, report
        self._done: dict[bytes, float] = {}
        self._printed, self._fits = 0, False

    def __call__(self, printed: bytes) -> None:
        self._printed += len(printed)
        if self._printed > MOST_PRINTED_MB * 2**20:
            raise InputError(
                "output_limit",
                f"The program printed over {MOST_PRINTED_MB} MB. A print() in the model block runs at every "
                "step of the sampler. Take it out, or move it to the generated quantities.",
            )
        for chain, done, total in _ITERATION.findall(printed):
            self._done[chain] = min(int(done) / max(int(total), 1), 1)
        # Sizes that rest on transformed data are known only now.
        for file in () if self._fits else self._folder.glob("program-*.csv"):
            if columns := header_of(file):
                check_room(len(columns), self._draws)
                self._fits = True
        self._report(min(sum(self._done.values()) / self._chains, 1))


def _explained(refusal: Refusal, console: Path) -> Exception:
    if refusal.code < 0 and -refusal.code not in _CRASHES:
        return ChainLostError(f"Chain {refusal.chain} ended with status {refusal.code}.")
    last = [text for text, _ in deque(console_lines(console), 6)]
    if any("bad_alloc" in text for text in last):
        return MemoryError()
    if refusal.code < 0:
        detail = (
            "The usual causes are a function that calls itself without end, and a whole number divided by "
            "zero."
        )
        return InputError(
            "program_crashed", f"The program crashed ({signal.Signals(-refusal.code).name}). {detail}"
        )
    causes = [text for text in last if not text.startswith("Initialization ")]
    if any(text.startswith("Initialization ") for text in last):
        return InputError(
            "cannot_sample",
            f"Stan found no values to start from. Its last reason was: {causes[-1] if causes else last[-1]} "
            "Check that each parameter's bounds match its distribution and that the data are possible under "
            "the model, or give `options.inits`.",
        )
    return InputError("program_failed", f"Stan stopped, and its last words were: {' '.join(last[-3:])}")


def _run(
    folder: Path,
    action: str,
    executable: Path,
    data: Values,
    arguments: Mapping[str, Any],
    shape: tuple[int, int],
    report: Callable[[float], None],
) -> tuple[Draws, Messages]:
    """`shape` is the number of chains, and of draws in each."""
    chains, draws = shape
    (folder / "data.json").write_text(json.dumps(data, default=as_json))
    refusal = run(folder, action, executable, arguments, _Watch(folder, chains, chains * draws, report))
    numbers = [f"_{chain + 1}" for chain in range(chains)] if chains > 1 else [""]
    consoles = [folder / f"program-_stdout{number}.txt" for number in numbers]
    if refusal:
        raise _explained(refusal, consoles[refusal.chain - 1])
    files = [folder / f"program-{number}.csv" for number in numbers]
    check_room(len(header_of(files[0]) or ()), chains * draws)
    return read_draws(files, draws, lambda: report(1)), read_messages(consoles)


def sample(
    executable: Path, data: Values, arguments: Mapping[str, Any], draws: int, report: Callable[[float], None]
) -> tuple[Draws, Messages]:
    """`arguments` are those of cmdstanpy's `sample`. `report` takes the share done, and may raise."""
    with scratch_folder() as folder:
        if isinstance(inits := arguments.get("inits"), dict):
            (folder / "inits.json").write_text(json.dumps(inits, default=as_json))
            arguments = {**arguments, "inits": "inits.json"}
        return _run(folder, "sample", executable, data, arguments, (arguments["chains"], draws), report)


def _write_fit(folder: Path, parameters: Draws) -> None:
    """Writes the draws as one chain, with the least that CmdStan and cmdstanpy need to take it for a fit."""
    rows = np.column_stack([np.zeros(parameters.count), parameters.values.reshape(-1, parameters.count).T])
    header = ",".join(["lp__", *parameters.names])
    np.savetxt(folder / "fitted.csv", rows, "%.17g", ",", header=header, footer="#\n#", comments="")
    settings = {"num_samples": parameters.count, "num_warmup": 0, "algorithm": {"value": "fixed_param"}}
    config = {f"stan_{part}_version": "" for part in ("major", "minor", "patch")} | {
        "model_name": "program",
        "method": {"value": "sample", "sample": settings},
        "output": {"file": "fitted.csv"},
    }
    (folder / "fitted_config.json").write_text(json.dumps(config))


def generate(
    executable: Path, data: Values, parameters: Draws, seed: int, report: Callable[[float], None]
) -> tuple[Draws, Messages]:
    """Runs the generated quantities under each draw of the parameters, which go by CmdStan's names."""
    with scratch_folder() as folder:
        _write_fit(folder, parameters)
        return _run(
            folder, "generate", executable, data, {"seed": stan_seed(seed)}, (1, parameters.count), report
        )

"""Compiles `stan/` once for each machine, and calls the kernels that Python runs in its own process."""

import ctypes
import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from riskfit import toolchain
from riskfit.arrays import Ints

_PACKAGE = Path(__file__).resolve().parent
# Package data in a wheel, and a folder beside the package in a checkout.
SOURCE = _PACKAGE / "_stan" if (_PACKAGE / "_stan").is_dir() else _PACKAGE.parent / "stan"

# A member of a struct, or an argument. An array is passed as a pointer, and must be contiguous.
Word = NDArray[np.generic] | int


def _cpu_target() -> str:
    return os.environ.get("RISKFIT_CPU_TARGET") or "native"


def _cpu_features() -> str:
    from numpy._core._multiarray_umath import __cpu_features__ as features  # type: ignore[import-not-found]

    return " ".join(name for name, present in features.items() if present)


def _source_files(source: Path) -> list[Path]:
    """Without the folder of examples, which are no part of the sampler."""
    return sorted(file for file in source.iterdir() if file.is_file())


def _program_path(source: Path) -> Path:
    machine = _cpu_features() if _cpu_target() == "native" else _cpu_target()
    digest = hashlib.sha256(repr((toolchain.PACKAGES, platform.machine(), machine)).encode())
    for file in _source_files(source):
        digest.update(file.name.encode() + file.read_bytes())
    return toolchain.cache_dir() / "programs" / f"sampler-{digest.hexdigest()[:16]}"


def is_compiled() -> bool:
    return toolchain.tools_installed() and _program_path(SOURCE).exists()


@cache
def sampler_program(source: Path = SOURCE) -> Path:
    """Returns the executable, which is compiled once for each source, set of tools and CPU."""
    toolchain.tools()
    program = _program_path(source)
    if program.exists():
        return program
    program.parent.mkdir(exist_ok=True)
    with (program.parent / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            _compile(source, program, lock.fileno())
    return program


def _compile(source: Path, program: Path, lock: int) -> None:
    workshop = program.parent / "build"
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir()
    for file in _source_files(source):
        shutil.copyfile(file, workshop / file.name)
    make = subprocess.run(
        ["make", f"-j{min(os.cpu_count() or 1, 2)}", f"CPU={_cpu_target()}"],
        cwd=workshop,
        env=toolchain.build_environment(),
        # A compiler that outlives us keeps the lock, so the next build does not start under it.
        pass_fds=[lock],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if make.returncode:
        raise toolchain.ToolchainError(f"Could not compile the Stan program: {make.stderr[-3000:]}")
    (workshop / "kernels.so").replace(program.with_suffix(".so"))
    (workshop / "sampler").replace(program)
    shutil.rmtree(workshop)


@cache
def _kernels() -> ctypes.CDLL:
    return ctypes.CDLL(str(sampler_program().with_suffix(".so")))


def struct(members: Sequence[Word]) -> Ints:
    """Lays out a struct of 64-bit integers and pointers. The caller must keep the arrays alive."""
    return np.array([each if isinstance(each, int) else each.ctypes.data for each in members], dtype=np.int64)


def by_rows(matrix: csr_array | csc_array) -> list[Word]:
    """The members of the kernels' `Rows`. A matrix by columns gives those of its transpose."""
    whole_numbers = [np.ascontiguousarray(each, np.int64) for each in (matrix.indptr, matrix.indices)]
    return [*whole_numbers, np.ascontiguousarray(matrix.data, float)]


def call_kernel(name: str, *arguments: Word) -> None:
    """Other threads run meanwhile. A kernel fails only for want of memory."""
    function = getattr(_kernels(), name)
    function.restype = ctypes.c_bool
    if not function(*map(ctypes.c_int64, struct(arguments).tolist())):
        raise MemoryError

"""Compiles the Stan program, once for each machine."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from riskfit import toolchain

_PACKAGE = Path(__file__).resolve().parents[1]
# Package data in a wheel, and a folder beside the package in a checkout.
SOURCE = _PACKAGE / "_stan" if (_PACKAGE / "_stan").is_dir() else _PACKAGE.parent / "stan"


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


def pointwise_library() -> Path:
    return sampler_program().with_suffix(".so")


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
    (workshop / "pointwise.so").replace(program.with_suffix(".so"))
    (workshop / "sampler").replace(program)
    shutil.rmtree(workshop)

"""Compiles a program once for each machine, with CmdStan's own flags."""

import fcntl
import hashlib
import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from riskfit import toolchain
from riskfit.analyses.stan_programs.process import RunnerError, run, scratch_folder
from riskfit.errors import InputError

MOST_KEPT = 200
_NAME = "program"
_DIGITS = Path(__file__).with_name("digits.cpp")
# GCC takes a precompiled header from beside any include folder, so CmdStan's own folder is left as it is.
_HEADER = "stan/model/model_header.hpp.gch"
_ROOM_FOR_HEADER = 4 * 2**30
_HEADER_RETRY_S = 3600
_WAIT_S = 0.1

# Called while waiting. It raises to stop the work.
Tick = Callable[[], None]


def _home() -> Path:
    digest = hashlib.sha256(repr((toolchain.PACKAGES, platform.machine())).encode()).hexdigest()
    return toolchain.cache_dir() / f"own-programs-{digest[:8]}"


def executable_path(code: str) -> Path:
    return _home() / hashlib.sha256(_DIGITS.read_bytes() + code.encode()).hexdigest() / _NAME


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    """Gives whether the lock was free. The kernel releases it however its holder ends."""
    with path.open("a") as file:
        is_taken = False
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_taken = True
        yield is_taken


def _wants_header(home: Path) -> bool:
    """The header takes a gigabyte and longer than a compile, so a machine's first program goes without.

    A build that did not finish may have passed a job's limits, and must not end every later job too.
    """
    tried = home / "header.tried"
    is_due = not tried.exists() or time.time() - tried.stat().st_mtime > _HEADER_RETRY_S
    is_wanted = is_due and not (home / _HEADER).exists() and any(home.glob(f"*/{_NAME}"))
    return is_wanted and shutil.disk_usage(home).free > _ROOM_FOR_HEADER


def _build_header(home: Path, folder: Path, environment: dict[str, str], tick: Tick) -> None:
    """Nobody waits for another's build of it, since the executable is the same without."""
    draft = home / "draft.hpp.gch"
    with _lock(home / "header.lock") as is_taken:
        if not (is_taken and _wants_header(home)):
            return
        (home / "header.tried").touch()
        try:
            words = [f"PRECOMPILED_MODEL_HEADER={draft}", str(draft)]
            run(folder, "make", draft, {"words": words}, lambda _: tick(), environment)
            (home / _HEADER).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(home / _HEADER)
        finally:
            draft.unlink(missing_ok=True)


def _compile(code: str, executable: Path, tick: Tick) -> None:
    with scratch_folder() as folder:
        environment = toolchain.build_environment() | {"TMPDIR": str(folder)}
        _build_header(_home(), folder, environment, tick)
        environment["CXXFLAGS"] = f"-I {_home()} {environment['CXXFLAGS']}"
        environment["LDLIBS"] = str(shutil.copy(_DIGITS, folder))
        source = folder / f"{_NAME}.stan"
        source.write_text(code, encoding="utf-8")
        try:
            run(folder, "compile", source, {}, lambda _: tick(), environment)
        except RunnerError as error:
            # Other failures, such as a compiler that was killed, may not recur.
            if "fatal error" in str(error) or "program.o] Error" not in str(error):
                raise
            raise InputError(
                "compile_failed",
                "stanc accepts this program, but the C++ that it writes does not compile. That is a fault in "
                "Stan, most often with a rare mix of argument types. Write the unusual calls another way.",
            ) from error
        shutil.copy(folder / _NAME, draft := executable.with_suffix(".draft"))
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(executable)


def _forget_unused() -> None:
    """Keeps the executables that were used last. Their folders stay, since a job may hold a lock there."""
    with suppress(FileNotFoundError):  # Another job is doing the same.
        kept = sorted(_home().glob(f"*/{_NAME}"), key=lambda each: -each.stat().st_mtime)
        for each in kept[MOST_KEPT:]:
            each.unlink()


def compiled(code: str, tick: Tick) -> Path:
    """Returns the executable. `tick` is called only if it must be compiled, here or by another job."""
    executable = executable_path(code)
    executable.parent.mkdir(parents=True, exist_ok=True)
    while not executable.exists():
        tick()
        with _lock(executable.with_suffix(".lock")) as is_taken:
            if not is_taken:
                time.sleep(_WAIT_S)
            elif not executable.exists():
                _compile(code, executable, tick)
                _forget_unused()
    os.utime(executable)
    return executable

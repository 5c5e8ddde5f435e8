"""Starts the runner, follows what it prints, and leaves none of its processes behind."""

import errno
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from riskfit.analyses.stan_programs import runner
from riskfit.engine.chains import ChainLostError

_TICK_S = 0.1
_TAIL_BYTES = 4000
# With less room than this, a failure is put down to the disk. CmdStan does not say when a write fails.
_LEAST_ROOM = 2**22


@dataclass(frozen=True)
class Refusal:
    """A chain that ended by itself with an error. `code` is its exit status, or minus its signal."""

    chain: int
    code: int


class RunnerError(Exception):
    """cmdstanpy raised. The message is the end of what was printed."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory() as name:
        yield Path(name)


def _start(folder: Path) -> subprocess.Popen[bytes]:
    needed = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": str(folder)}
    # Some builds of Python find their own library by this.
    needed |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-P", "-X", "utf8", runner.__file__],
        cwd=folder,
        env=needed | {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def run(
    folder: Path,
    action: str,
    program: Path,
    arguments: Mapping[str, Any],
    watch: Callable[[bytes], None],
    environment: Mapping[str, str] | None = None,
) -> Refusal | None:
    """`watch` gets what has been printed since its last call, ten times a second or more, and may raise.

    `environment` is all that the runner's children get.
    """
    request = {"action": action, "program": str(program), "arguments": arguments}
    (folder / runner.REQUEST).write_text(json.dumps(request | {"environment": environment or {}}))
    tail = b""
    with _start(folder) as process:
        assert process.stdout is not None
        try:
            while True:
                is_ready = select.select([process.stdout], [], [], _TICK_S)[0]
                printed = os.read(process.stdout.fileno(), 2**16) if is_ready else b""
                if is_ready and not printed:
                    break
                tail = (tail + printed)[-_TAIL_BYTES:]
                watch(printed)
            # Not reaped until its group has been killed, so that the number cannot have passed to another.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if not process.returncode:
        return None
    if shutil.disk_usage(folder).free < _LEAST_ROOM:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if (status := folder / runner.STATUS).exists():
        return Refusal(**json.loads(status.read_text()))
    if process.returncode < 0:
        raise ChainLostError(f"The runner ended with status {process.returncode}.")
    raise RunnerError(tail.decode(errors="replace"))

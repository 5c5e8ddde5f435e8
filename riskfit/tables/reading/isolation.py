"""A child process with limits on memory and time, in which a binary file is opened.

A file of a few kilobytes can make its reader ask for terabytes or crash, and either would end the API. The
child takes a JSON request as its argument, writes the cells to `target`, and prints a JSON answer.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from riskfit.errors import Doubt, InputError, TooLargeError

Message = dict[str, Any]
# Each thread's stack counts against the memory limit.
_ENVIRONMENT = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}


@contextmanager
def run_child(module: str, data: bytes, request: Message) -> Iterator[tuple[Message, IO[bytes]]]:
    """Gives the answer of a module of this package, and what it wrote. `request` has memory and seconds."""
    # The files have no names, so none is left behind when this process is killed.
    with TemporaryFile() as source, TemporaryFile() as target:
        source.write(data)
        source.flush()
        files = {"source": source.fileno(), "target": target.fileno()}
        request = request | {name: f"/dev/fd/{descriptor}" for name, descriptor in files.items()}
        command = [sys.executable, "-P", "-m", f"{__package__}.{module}", json.dumps(request)]
        child = subprocess.run(
            command,
            capture_output=True,
            env=os.environ | _ENVIRONMENT,
            pass_fds=[*files.values()],
            check=False,
        )
        was_stopped = child.returncode < 0 and -child.returncode not in (signal.SIGSEGV, signal.SIGBUS)
        if was_stopped or b"MemoryError" in child.stderr or b"File too large" in child.stderr:
            raise TooLargeError(
                "too_large",
                f"Opening the file takes more than its limit of {request['memory'] // 2**20:,} MB of memory "
                f"or {request['seconds']} seconds. In a workbook the usual cause is a stray cell far from "
                "the table: delete it, or save the table as CSV.",
            )
        if child.returncode:
            raise InputError("unreadable_file", "The file is damaged. Save it again, or send it as CSV.")
        answer = json.loads(child.stdout)
        if "code" in answer:
            fault = TooLargeError if answer["code"] == "too_large" else InputError
            raise fault(answer["code"], answer["detail"], doubt=answer["doubt"] and Doubt(*answer["doubt"]))
        yield answer, target


def serve(convert: Callable[[Message], Message]) -> None:
    """Runs in the child process. An InputError is raised again in the parent."""
    request = json.loads(sys.argv[1])
    for limit, most in (
        (resource.RLIMIT_DATA, request["memory"]),
        (resource.RLIMIT_CPU, request["seconds"]),
        (resource.RLIMIT_FSIZE, request["memory"]),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    try:
        print(json.dumps(convert(request)))
    except InputError as error:
        print(json.dumps({"code": error.code, "detail": error.detail, "doubt": error.doubt}))

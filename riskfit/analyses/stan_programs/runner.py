"""The process in which cmdstanpy works. It is run as a script, in a scratch folder that holds its request.

cmdstanpy gives its children `os.environ`, changes the working directory, and cannot be stopped. So it gets a
process and a process group of its own. This imports nothing of riskfit, and starts sooner for that.
"""

import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from resource import RLIMIT_CORE, setrlimit
from typing import Any, cast

REQUEST, STATUS = Path("request.json"), Path("status.json")


def _end_with_parent() -> None:
    """The parent holds the other end of standard input, so that closes however the parent ends."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


class _FirstFailure(logging.Handler):
    """Ends the run when one chain fails, where cmdstanpy would wait for the rest."""

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"error: code '(-?\d+)'", record.getMessage()):
            chain = re.match(r"Chain \[(\d+)\]", record.getMessage())
            STATUS.write_text(json.dumps({"chain": int(chain[1]) if chain else 1, "code": int(found[1])}))
            os._exit(1)


def _work(action: str, program: str, arguments: dict[str, Any], environment: dict[str, str]) -> None:
    import cmdstanpy

    # Only now, since this process's own settings must reach its libraries but not the program.
    os.environ.clear()
    os.environ.update(environment)
    logging.getLogger("cmdstanpy").addHandler(_FirstFailure(logging.ERROR))
    # Its files are then named program-_1.csv and so on. The console is the only sign of progress it gives.
    common: dict[str, Any] = {"data": "data.json", "sig_figs": 17, "show_console": True, "time_fmt": ""}
    if action == "make":
        subprocess.run(["make", *arguments["words"]], cwd=cmdstanpy.cmdstan_path(), check=True)
    elif action == "compile":
        cmdstanpy.compile_stan_file(program)
    elif action == "sample":
        cmdstanpy.CmdStanModel(exe_file=program).sample(output_dir=".", **common, **arguments)
    else:
        model, fit = cmdstanpy.CmdStanModel(exe_file=program), ["fitted.csv", "fitted_config.json"]
        # It raises for any line that looks like an error, though Stan went on. A true failure ended us above.
        with suppress(RuntimeError):
            model.generate_quantities(previous_fit=fit, gq_output_dir=".", **common, **arguments)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    setrlimit(RLIMIT_CORE, (0, 0))
    cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
    _work(**json.loads(REQUEST.read_text()))
    sys.stdout.flush()
    os._exit(0)

"""Python environments as a caller would have them, apart from the service's own and its versions.

They are kept in the cache directory, so only a machine's first run takes time or needs the network.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from riskfit.toolchain import cache_dir

ROOT = Path(__file__).parents[1]


async def _install_python(version, prefix):
    from rattler import VirtualPackage, install, solve

    channel = os.environ.get("RISKFIT_CONDA_CHANNEL") or "conda-forge"
    wanted = [f"python {version}.*", "python_abi * *_cp" + version.replace(".", "")]
    records = await solve([channel], wanted, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


def _interpreter(version, home):
    if sys.version.startswith(f"{version}."):
        return sys.executable
    prefix = home / f"python-{version}"
    if not (prefix / "whole").exists():
        asyncio.run(_install_python(version, prefix))
        (prefix / "whole").touch()
    return prefix / "bin/python"


def _uv(*arguments):
    done = subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def environment(name, version, *requirements):
    """Gives the `bin` directory of an environment with that Python, and those arguments of `pip install`."""
    home = cache_dir() / "callers"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _uv("venv", "--allow-existing", "--python", _interpreter(version, home), home / name)
        _uv("pip", "install", "--python", home / name, *requirements)
    return home / name / "bin"


def run(programs, program, *arguments, cwd, **variables):
    """Runs one of an environment's programs, which must succeed, and gives what it printed."""
    variables["PATH"] = f"{programs}{os.pathsep}{os.defpath}"
    command = [programs / program, *arguments]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

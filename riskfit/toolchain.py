"""CmdStan with its compiler, Postgres and Redis, installed from conda-forge on first use."""

import asyncio
import errno
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

# A Postgres data directory opens only with the major version that made it.
POSTGRES_VERSION = 18
PACKAGES = ("cmdstan 2.39.*", f"postgresql {POSTGRES_VERSION}.*", "redis-server 8.*")
ROOT_HOME = Path("/var/lib/riskfit")
# Written last, so its presence also says that the installation is whole.
ACTIVATION = "activate.sh"


class ToolchainError(Exception):
    """The tools could not be installed."""


def cache_dir() -> Path:
    if chosen := os.environ.get("RISKFIT_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        # Postgres refuses to run as root, and no other user can reach programs in root's home.
        return ROOT_HOME / "cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riskfit"


def _prefix() -> Path:
    return cache_dir() / f"tools-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:8]}"


def tools_installed() -> bool:
    return (_prefix() / ACTIVATION).exists()


def tools() -> Path:
    """The conda prefix. Only the first call on a machine takes time or needs the network."""
    prefix = _prefix()
    if tools_installed():
        return prefix
    if shlex.quote(str(prefix)) != str(prefix):
        raise ToolchainError(
            f"The compiler's scripts cannot work under '{prefix.parent}'. Set RISKFIT_CACHE_DIR to a path "
            "without spaces, quotes or accents."
        )
    subprocess.run(["mkdir", "-p", prefix.parent], umask=0o022, capture_output=True)
    try:
        lock = (prefix.parent / "tools.lock").open("w")
    except OSError as error:
        raise ToolchainError(
            f"Cannot write to {prefix.parent} ({error.strerror}). Set RISKFIT_CACHE_DIR to another directory."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tools_installed():
            # A process of its own has its own umask and event loop, and holds the lock if it outlives us.
            installer = subprocess.run(
                [sys.executable, "-P", __file__, prefix],
                umask=0o022,
                pass_fds=[lock.fileno()],
                capture_output=True,
                text=True,
            )
            if not tools_installed():
                raise ToolchainError(_explained(installer.stderr.strip()[-1500:] or "It was killed."))
    return prefix


def _channel() -> str:
    return os.environ.get("RISKFIT_CONDA_CHANNEL") or "conda-forge"


def _explained(cause: str) -> str:
    cure = (
        "Check the network, and HTTPS_PROXY if you need a proxy, or set RISKFIT_CONDA_CHANNEL to the URL of "
        "a mirror of conda-forge."
    )
    if any(os.strerror(number) in cause for number in (errno.ENOSPC, errno.EDQUOT)):
        cure = "Make 2 GB of room there, or set RISKFIT_CACHE_DIR to a directory on another disk."
    message = (
        f"Could not install Stan, Postgres and Redis from {_channel()} into {cache_dir()}.\n{cause}\n"
        f"{cure} Then run this again: what has been downloaded is kept."
    )
    # A mirror's URL may hold a password or a token.
    return re.sub(r"(?<=://)[^/\s]*@|(?<=/t/)[^/\s]+", "***", message)


def build_environment() -> dict[str, str]:
    """The environment of a shell that has activated the tools: CMDSTAN, CXX, PATH and the rest.

    Nothing else of the caller's is kept, so that its CXXFLAGS or MAKEFLAGS cannot alter a build.
    """
    listing = subprocess.run(
        ["bash", "-c", 'source "$0" >/dev/null && env -0', tools() / ACTIVATION],
        env={"PATH": os.defpath, "TMPDIR": tempfile.gettempdir()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


async def _install(prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve
    from rattler.shell import ActivationVariables, activate

    # Downloads stay until the end, so an interrupted installation does not fetch them again.
    downloads = prefix.parent / "downloads"
    records = await solve(
        [_channel()],
        PACKAGES,
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    shutil.rmtree(prefix, ignore_errors=True)
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    draft = prefix / f"{ACTIVATION}.draft"
    draft.write_text(activate(prefix, ActivationVariables(current_path=os.defpath.split(os.pathsep))).script)
    draft.replace(prefix / ACTIVATION)
    shutil.rmtree(downloads)


_LIBRARIES = ("riskfit", "numpy", "scipy", "polars", "scikit-learn", "cmdstanpy")


@cache
def versions() -> dict[str, str]:
    stan = next(package for package in PACKAGES if package.startswith("cmdstan"))
    return {
        **{name: version(name) for name in _LIBRARIES},
        "cmdstan": stan.split()[1].removesuffix(".*"),
        "python": platform.python_version(),
        "cpu": platform.machine(),
    }


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1])))
    except Exception as error:  # rattler's errors share no class of their own.
        sys.exit(str(error))

import os
import subprocess
import sys

from riskfit.toolchain import tools

BUILD = (
    "import pathlib, sys; from riskfit.compiled import sampler_program; "
    "print(sampler_program(pathlib.Path(sys.argv[1])))"
)


def test_two_processes_on_a_cold_cache_compile_once(tmp_path):
    source, cache, compiles = tmp_path / "source", tmp_path / "cache", tmp_path / "compiles"
    source.mkdir()
    cache.mkdir()
    (cache / tools().name).symlink_to(tools())
    # The real program takes a minute to compile, and only the locking is in question.
    (source / "Makefile").write_text(
        f"sampler:\n\techo once >> {compiles}; sleep 1; touch sampler kernels.so\n"
    )
    command, environment = (
        [sys.executable, "-c", BUILD, source],
        os.environ | {"RISKFIT_CACHE_DIR": str(cache)},
    )
    both = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert len({process.communicate()[0] for process in both}) == 1
    assert [process.returncode for process in both] == [0, 0]
    assert compiles.read_text() == "once\n"

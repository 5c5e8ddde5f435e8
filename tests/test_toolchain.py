import shutil
import subprocess
from pathlib import Path

import pytest

from harness.serving import riskfit, scripted_server
from riskfit import compiled, toolchain


def test_installed_tools_are_found_without_starting_anything(monkeypatch):
    prefix = toolchain.tools()
    monkeypatch.delattr(subprocess, "Popen")
    assert toolchain.tools() == prefix


def test_the_build_environment_has_its_own_compiler_and_none_of_the_callers_flags(monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-ffast-math")
    environment = toolchain.build_environment()
    assert (Path(environment["CMDSTAN"]) / "bin/stanc").exists()
    assert Path(shutil.which(environment["CXX"], path=environment["PATH"])).is_relative_to(toolchain.tools())
    assert "-ffast-math" not in environment["CXXFLAGS"]


def test_half_an_installation_does_not_count(monkeypatch, tmp_path):
    name = toolchain.tools().name
    monkeypatch.setenv("RISKFIT_CACHE_DIR", str(tmp_path))
    (tmp_path / name / "bin").mkdir(parents=True)
    assert not toolchain.tools_installed()


@pytest.mark.parametrize("name", ["file/cache", "my cache"])
def test_a_cache_that_cannot_work_names_the_setting(monkeypatch, tmp_path, name):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RISKFIT_CACHE_DIR", str(tmp_path / name))
    with pytest.raises(toolchain.ToolchainError, match="RISKFIT_CACHE_DIR"):
        toolchain.tools()


def test_a_failed_download_names_the_cause_and_the_cure_but_no_password(tmp_path):
    with scripted_server(lambda request: (403, {}, b"")) as (url, requests):
        mirror = url.replace("://", "://me:hunter2@") + "/mirror"
        failed = riskfit("setup", RISKFIT_CACHE_DIR=str(tmp_path), RISKFIT_CONDA_CHANNEL=mirror)
    assert requests[0].url.path.startswith("/mirror/")
    assert failed.returncode == 1
    assert all(part in failed.stderr for part in ("403", "RISKFIT_CONDA_CHANNEL"))
    assert not any(part in failed.stderr for part in ("hunter2", "Traceback", '  File "'))


def test_the_example_programs_are_no_part_of_the_samplers_build(tmp_path):
    shutil.copytree(compiled.SOURCE, tmp_path / "stan", ignore=shutil.ignore_patterns("examples"))
    assert (compiled.SOURCE / "examples").is_dir()
    assert compiled.sampler_program(tmp_path / "stan") == compiled.sampler_program()

"""Installs from a copy of the checkout, which is gone before anything installed runs."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONSUMER = """
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)
find_package(shardsim 0.1 REQUIRED)
add_library(training OBJECT headers.cpp examples/stock_layers/train.cpp)
target_include_directories(training PUBLIC .)
target_link_libraries(training PUBLIC shardsim::engine)
foreach(site simulator mpi)
  add_executable(on_${site} examples/stock_layers/on_${site}.cpp)
  target_link_libraries(on_${site} training shardsim::sim shardsim::mpi)
endforeach()
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with two prefixes: `archive` and `pip`."""
    folder = tmp_path_factory.mktemp("installed")
    copy = folder / "checkout"
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run(*git, *arguments)

    run(copy / "shardsim", "--version")
    run("cpack", "-B", folder, cwd=copy / "build" / os.environ.get("SHARDSIM_PRESET", "release"))
    (archive,) = folder.glob("shardsim-*.tar.gz")
    with tarfile.open(archive) as packed:
        top = packed.getnames()[0].partition("/")[0]
    run("tar", "-xf", archive, cwd=folder)
    (folder / top).rename(folder / "archive")

    run(sys.executable, "-m", "venv", folder / "pip")
    run(folder / "pip/bin/pip", "install", f"git+{copy.as_uri()}")
    shutil.rmtree(copy)
    shutil.rmtree(folder / "_CPack_Packages")
    return folder


@pytest.mark.parametrize("prefix", [pytest.param("archive", marks=pytest.mark.nightly), "pip"])
def test_the_program_has_all_that_it_needs(installed, tmp_path, prefix):
    def shardsim(*arguments):
        return run(installed / prefix / "bin/shardsim", *arguments, cwd=tmp_path).strip()

    example = shardsim("examples", "hpz_2048")
    assert Path(example).is_relative_to(installed / prefix)
    report = json.loads(shardsim("run", example, "--json"))
    assert (report["verdict"], report["dp"]) == ("pass", 2048)

    config = Path(shardsim("examples", "ds_config"))
    assert "0.19.4" in shardsim("plan", "--config", config, "--model", config.parent, "--dp", 2048)
    assert "properties" in json.loads(shardsim("schema"))
    assert "PASS" in shardsim(
        "run", shardsim("examples", "scalar_parameter"), "--dp", 2, "--target", "deepspeed==0.19.5"
    )


def test_pip_gives_the_python_package_of_the_same_version(installed):
    code = "import importlib.metadata as it, shardsim.channel; print(it.version('shardsim'))"
    version = run(installed / "pip/bin/python", "-c", code, cwd=installed)
    assert run(installed / "pip/bin/shardsim", "--version") == f"shardsim {version}"


def test_another_project_links_the_engine(installed, tmp_path):
    prefix = installed / "archive"
    shutil.copytree(prefix / "share/shardsim/examples", tmp_path / "examples")
    include = prefix / "include/shardsim"
    headers = "".join(f'#include "{it.relative_to(include)}"\n' for it in include.rglob("*.h"))
    (tmp_path / "headers.cpp").write_text(headers)
    (tmp_path / "CMakeLists.txt").write_text(CONSUMER)
    run("cmake", "-S", ".", "-B", "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "b", "--parallel", 2, cwd=tmp_path)
    assert "loss" in run(tmp_path / "b/on_simulator")

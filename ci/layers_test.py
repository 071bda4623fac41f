import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
violations = runpy.run_path(str(ROOT / "ci/layers.py"))["violations"]


def tree(folder, includes):
    for file, name in includes.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(f'#include "{name}"\n')
    return folder


def test_the_source_keeps_its_layers():
    assert list(violations(ROOT)) == []


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("engine/engine.cpp", "sim/cluster.h"),
        ("engine/engine_test.cpp", "harness/run.h"),
        ("kernels/cuda/sum.cu", "engine/platform/clock.h"),
        ("sim/disk.h", "engine/engine.h"),
        ("scenarios/models/model.h", "harness/reference/reference.h"),
        ("harness/checks/update.cpp", "planning/plan.h"),
        ("support/text.h", "elsewhere/text.h"),
    ],
)
def test_an_upward_include_is_named(tmp_path, file, name):
    (found,) = violations(tree(tmp_path, {file: name}))
    assert found.startswith(f"{file}: ")
    assert found.endswith(f"may not include {name}")


def test_a_cycle_inside_a_layer_is_named(tmp_path):
    includes = {"harness/checks/a.h": "harness/reference/b.h"}
    assert list(violations(tree(tmp_path, includes))) == []
    (found,) = violations(tree(tmp_path, {"harness/reference/b.h": "harness/checks/a.h"}))
    assert "harness/checks" in found
    assert "harness/reference" in found

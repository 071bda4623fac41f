"""The gate must not pass for want of trying."""

import json
import os
import subprocess
import sys

import pytest
import release


def junit(*outcomes):
    cases = "".join(f'<testcase name="t{i}">{each}</testcase>' for i, each in enumerate(outcomes))
    return f"<testsuite>{cases}</testsuite>"


def test_a_machine_is_split_into_virtual_nodes():
    assert [release.node_sizes(gpus) for gpus in (1, 2, 3, 4, 8)] == [[1], [1], [2], [2], [4, 2]]


def test_a_skipped_test_fails_it_unless_it_needs_a_second_gpu():
    several = f'<skipped message="{release.SEVERAL_GPUS}"/>'
    assert release.judge_tests(junit("", several), gpus=1) == {"passed": 1, "not_tried": ["t1"]}
    for outcomes, gpus in [
        (["", several], 2),
        (["", "<skipped/>"], 1),
        (["", "<failure/>"], 1),
        ([several], 1),
    ]:
        with pytest.raises(release.StepError):
            release.judge_tests(junit(*outcomes), gpus)


def test_without_a_gpu_it_fails_and_still_reports(cluster):
    command = [
        sys.executable,
        release.__file__,
        "--programs",
        cluster.programs,
        "--out",
        cluster.folder,
    ]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run(command, env=hidden, capture_output=True).returncode == 1
    report = json.loads((cluster.folder / "report.json").read_text())
    assert report["verdict"] == "fail"
    assert "would be skipped" in report["steps"][0]["result"]
    assert "Open MPI" in report["machine"]["mpi"]


def test_the_kernels_program_needs_only_the_c_library_and_never_passes_unrun(cluster):
    program = cluster.programs / "cuda_kernels"
    if not program.exists():
        pytest.skip("this build lacks CUDA")
    needed = subprocess.check_output(["readelf", "--dynamic", program], text=True)
    libraries = {
        line.split("[")[1].split(".")[0] for line in needed.splitlines() if "NEEDED" in line
    }
    assert libraries <= {
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "ld-linux-x86-64",
        "ld-linux-aarch64",
    }
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for arguments in [[], ["--benchmark"]]:
        assert (
            subprocess.run([program, *arguments], env=hidden, capture_output=True).returncode == 3
        )


def test_its_validation_steps_on_doubles_of_four_gpus(cluster, monkeypatch):
    (cluster.folder / "shardsim").symlink_to(cluster.program("shardsim_on_doubles"))
    monkeypatch.setenv("TMPDIR", str(cluster.scratch))
    monkeypatch.setattr(
        release, "SCENARIOS", [release.ROOT / "scenarios/examples/experts_in_a_leaf.yaml"]
    )
    steps = dict(release.Gate(cluster.folder, cluster.folder, gpus=4, cases=1).steps())
    assert steps["NCCL, 2x2"]() == {"passed": 1, "unsuited": []}

    faulty = cluster.folder / "faulty.yaml"
    faulty.write_text(release.SCENARIOS[0].read_text() + "faults: [{kind: bit_flip}]\n")
    release.SCENARIOS.append(faulty)
    with pytest.raises(release.StepError, match="faulty"):
        steps["NCCL, 2x2"]()

"""The gate must not pass for want of trying."""

import json
import os
import signal
import subprocess
import sys

import pytest
import release
import release_stages as stages
from release_commands import ROOT, StageError
from release_report import Report


def junit(*outcomes):
    cases = "".join(f'<testcase name="t{i}">{each}</testcase>' for i, each in enumerate(outcomes))
    return f"<testsuite>{cases}</testsuite>"


def test_a_machine_is_split_into_virtual_nodes():
    assert [stages.node_sizes(gpus) for gpus in (1, 2, 3, 4, 8)] == [[1], [1], [2], [2], [4, 2]]


def test_a_skipped_test_fails_it_unless_it_needs_a_second_gpu():
    several = f'<skipped message="{stages.SEVERAL_GPUS}"/>'
    assert stages.judge_tests(junit("", several), gpus=1) == {"passed": 1, "not_tried": ["t1"]}
    for outcomes, gpus in [
        (["", several], 2),
        (["", "<skipped/>"], 1),
        (["", "<failure/>"], 1),
        ([several], 1),
    ]:
        with pytest.raises(StageError):
            stages.judge_tests(junit(*outcomes), gpus)


def test_a_figure_that_a_test_records_is_in_the_result():
    recorded = '<properties><property name="measured_bytes" value="7"/></properties>'
    assert stages.judge_tests(junit(recorded), gpus=1)["measured_bytes"] == "7"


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


# The gate, on a machine whose GPUs are the doubles.
ON_DOUBLES = """
import os, sys
from pathlib import Path
import release, release_stages

release.describe_machine = lambda: {"usable_gpus": 4}
release.build = lambda target, commands: commands.run("sh", "-c", os.environ.get("BUILD", ":"))
release.STAGE_SECONDS = float(os.environ.get("STAGE_SECONDS", release.STAGE_SECONDS))
release_stages.SCENARIOS = sorted(Path("scenarios").resolve().iterdir())
release_stages.SCENARIOS_IN_A_STAGE = 1
sys.exit(release.main())
"""


class Gate:
    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder
        self.example = (ROOT / "scenarios/examples/experts_in_a_leaf.yaml").read_text()
        (self.folder / "scenarios").mkdir()
        (self.folder / "scenarios/a.yaml").write_text(self.example)

    def kernels_are(self, script):
        (self.folder / "cuda_kernels").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "cuda_kernels").chmod(0o755)

    def start(self, *flags, **variables):
        command = [sys.executable, "-c", ON_DOUBLES, "--programs", self.folder, "--out=gate"]
        return subprocess.Popen(
            [*command, "--cases=2", *flags],
            cwd=self.folder,
            env=self.cluster.environment | {"PYTHONPATH": str(ROOT / "ci")} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __call__(self, *flags, exit_code, **variables):
        process = self.start(*flags, **variables)
        said = process.communicate()[0]
        assert process.returncode == exit_code, said
        return said

    def report(self):
        return json.loads((self.folder / "gate/report.json").read_text())

    def results(self):
        return {it["name"]: it["passed"] for it in self.report()["steps"]}


@pytest.fixture
def gate(cluster):
    return Gate(cluster)


def test_validations_on_doubles_go_on_after_an_interruption(gate, cluster):
    (gate.folder / "shardsim").symlink_to(cluster.program("shardsim_on_doubles"))
    second = gate.folder / "scenarios/b.yaml"
    second.write_text(gate.example + "faults: [{kind: bit_flip}]\n")
    with gate.start("--only=nccl") as process:
        assert any(line == "RUN  nccl-dp4-node2-2\n" for line in process.stdout)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 3
    assert gate.results() == {"nccl-dp4-node2-1": True}

    said = gate("--only=nccl", exit_code=1)
    assert "nccl-dp4-node2-1" not in said
    assert "b.yaml" in said
    assert gate.results() == {
        "nccl-dp4-node2-1": True,
        "nccl-dp4-node2-2": False,
        "nccl-cases-1": True,
    }

    second.write_text(gate.example)
    gate("--only=nccl", exit_code=0)
    report = gate.report()
    assert report["verdict"] == "inconclusive"
    assert "kernels" in report["pending"]
    assert report["steps"][1]["result"] == {"passed": 1, "unsuited": []}


def test_a_stage_that_hangs_fails_unless_the_calls_time_ran_out_first(gate, cluster):
    gate.kernels_are("echo stuck >&2; sleep 1000 & wait")
    gate("--only=kernels", "--minutes=0.2", exit_code=3)
    assert gate.results() == {}
    said = gate("--only=kernels", exit_code=1, STAGE_SECONDS="1")
    assert "cuda_kernels did not end in time" in said
    assert "stuck" in said
    assert cluster.survivors() == []


def test_a_build_that_fails_stops_it_and_a_slow_one_is_left_for_the_next_call(gate):
    assert "RUN  kernels" not in gate(exit_code=3, BUILD="sleep 1000", STAGE_SECONDS="1")
    assert "no compiler" in gate(exit_code=1, BUILD="echo no compiler >&2; exit 3")
    assert gate.results() == {"kernels": False}


def test_results_for_other_inputs_are_kept_and_do_not_count(gate):
    gate.kernels_are("echo passed")
    gate("--only=kernels", exit_code=0)
    gate.kernels_are("exit 3")
    gate("--only=kernels", "--gpus=2", exit_code=1)
    assert [it["passed"] for it in gate.report()["outdated"]] == [True]
    assert "RUN" not in gate("--only=kernels", exit_code=0)


def test_it_passes_once_every_stage_has(tmp_path):
    def opened():
        return Report(tmp_path / "report.json", ["a", "b"], {"gpus": 2}, {})

    verdicts = []
    for name, passed in [("a", True), ("b", False), ("b", True)]:
        opened().add(name, passed, 1, None)
        verdicts.append(json.loads((tmp_path / "report.json").read_text())["verdict"])
    assert verdicts == ["inconclusive", "fail", "pass"]


def test_bad_input_is_refused_and_another_report_is_kept(gate):
    assert "sanitize-memcheck" in gate("--only=kernals", exit_code=2)
    assert "PyTorch can use 4" in gate("--gpus=8", exit_code=2)
    (gate.folder / "gate").mkdir()
    (gate.folder / "gate/report.json").write_text('{"findings": []}')
    assert "not the gate's report" in gate(exit_code=2)
    assert gate.report() == {"findings": []}

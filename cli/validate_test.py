"""`shardsim validate`, on real processes."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import ROOT

SCENARIOS = [ROOT / "regressions", ROOT / "scenarios/examples"]
ENDLESS = [{"train": 1}, {"save": "a"}, {"train": 10**8}]


def validate(shardsim, *arguments, exit_code=0):
    result = shardsim("validate", "--json", *arguments)
    assert result.returncode == exit_code, result.stdout[-3000:] + result.stderr
    return json.loads(result.stdout)


def assert_equal_digests(reports):
    for report in reports:
        assert report["verdict"] == "pass"
        assert report["simulated"]["digest"] == report["real"]["digest"]
        assert report["simulated"]["traffic"] == report["real"]["traffic"]
        assert report["compared"]["values"] > 0


def test_every_regression_and_example_gives_the_simulators_digest(shardsim):
    reports = validate(shardsim, *SCENARIOS, "--backend", "mpi", "--dp", 6, "--processes", 6)
    assert len(reports) == sum(len(list(folder.glob("*.yaml"))) for folder in SCENARIOS)
    assert_equal_digests(reports)


def test_sixteen_processes_with_all_of_zeropp(shardsim):
    arguments = [
        shardsim.examples / "hpz_2048_zeropp.yaml",
        "--dp",
        16,
        "--hpz",
        4,
        "--ranks-per-node",
        6,
    ]
    report = validate(shardsim, *arguments)
    assert_equal_digests([report])
    assert report["real"]["traffic"]["cross_node_bytes"] > 0
    assert report["real"]["digest"] == shardsim.report(*arguments)["digest"]


def test_generated_cases(shardsim):
    report = validate(shardsim, "--cases", 40, "--processes", 8)
    assert (report["verdict"], report["cases"], report["inconclusive"]) == ("pass", 40, 1)
    assert report["obstacles"] == {
        "every step overflowed and was skipped, so no update was checked": 1
    }


@pytest.mark.parametrize("kind", ["crash", "hang", "link_down", "out_of_memory", "power_loss"])
def test_every_real_rank_names_the_culprit_of_a_stop(shardsim, kind):
    program = [{"save": "a"}, {"train": 2}, {"restart": {"dp": 3}}, {"train": 1}]
    faults = [{"kind": kind, "rank": 2, "step": 1, "at": "backward"}]
    report = validate(shardsim, shardsim.scenario(program=program, faults=faults))
    assert_equal_digests([report])
    assert "rank 2" in report["real"]["stops"][0]["message"]


def test_it_fails_when_the_sides_differ(shardsim, cluster):
    """One host has an old copy of the scenario, and the job joins an mpirun of the user's."""
    for host, rate in [("new", 0.001), ("old", 0.002)]:
        (shardsim.folder / host).mkdir()
        optimizer = {"type": "SGD", "params": {"lr": rate}}
        shardsim.scenario(f"{host}/s.json", topology={"dp": 3}, config={"optimizer": optimizer})
    command = [shardsim.binary, "validate", "s.json", "--json"]
    new, old = (["-wdir", shardsim.folder / host] for host in ["new", "old"])
    result = cluster.mpirun("-n", 2, *new, *command, ":", "-n", 1, *old, *command)
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"]) == (1, "fail")
    assert report["simulated"]["verdict"] == "pass"
    difference = report["difference"]
    assert (difference["step"], difference["rank"], difference["parameter"]) == (0, 2, "a.w")
    assert difference["message"].startswith("element 4 of its weight differs")


def test_a_finding_on_both_sides_fails_too(shardsim):
    result = shardsim("validate", shardsim.scenario(faults=[{"kind": "bit_flip", "rank": 1}]))
    assert result.returncode == 1
    assert "FAIL real weights  step 0, a.w [5], rank 1" in result.stdout
    assert "FAIL difference" not in result.stdout
    assert " validate scenario.json --backend mpi" in result.stdout


@pytest.fixture
def running(shardsim, cluster):
    """A validation that would never end, once its first scenario is through."""
    files = [shardsim.scenario("short.json"), shardsim.scenario("long.json", program=ENDLESS)]
    command = [shardsim.binary, "validate", *files, "--timeout", "3s", "--out", "out"]
    command = ["env", "--default-signal", *command]  # The tests themselves may run under nohup.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, cwd=shardsim.folder, env=cluster.environment, **pipes
    ) as process:
        try:
            assert any(line.startswith("PASS") for line in process.stdout)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("blow", "check", "message"),
    [
        (signal.SIGKILL, "error", "was killed"),
        (signal.SIGSTOP, "collectives", "did not answer within 3 s"),
    ],
)
def test_a_lost_rank_ends_the_job_and_is_named(running, cluster, rank, blow, check, message):
    os.kill(cluster.process_of(rank), blow)
    output, _ = running.communicate(timeout=60)
    assert running.returncode == 1
    assert f"rank {rank} {message}" in output
    assert cluster.survivors() == []
    first, last = json.loads((cluster.folder / "out/report.json").read_text())
    assert (first["verdict"], last["verdict"]) == ("pass", "fail")
    assert (last["findings"][0]["check"], last["findings"][0]["ranks"]) == (check, [rank])


@pytest.mark.parametrize(("blow", "code"), [(signal.SIGINT, 130), (signal.SIGHUP, -signal.SIGHUP)])
def test_an_interruption_leaves_nothing_behind(running, cluster, blow, code):
    running.send_signal(blow)
    assert running.wait(timeout=60) == code
    assert cluster.survivors() == []
    assert list(cluster.scratch.iterdir()) == []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_stopped_as_the_job_starts_is_named(shardsim, cluster, rank):
    file = shardsim.scenario(topology={"dp": rank + 1}, program=ENDLESS)
    command = [shardsim.binary, "validate", file, "--timeout", "2s", "--json"]
    with subprocess.Popen(
        command, cwd=shardsim.folder, env=cluster.environment, stdout=subprocess.PIPE
    ) as process:
        try:
            wait_for(lambda: cluster.survivors(f"OMPI_COMM_WORLD_RANK={rank}"))
            os.kill(cluster.process_of(rank), signal.SIGSTOP)
            report = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert (process.returncode, report["findings"][0]["ranks"]) == (1, [rank])
    assert cluster.survivors() == []


def test_a_job_that_was_joined_keeps_its_results_when_a_rank_is_lost(shardsim, cluster):
    """The frozen rank is idle, since the job has more processes than the scenarios need."""
    files = [
        shardsim.scenario(name, topology={"dp": 1}, program=[{"train": steps}])
        for name, steps in [("a.json", 1), ("b.json", 10**8)]
    ]
    saved = shardsim.folder / "out/report.json"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            cluster.mpirun,
            "-n",
            3,
            shardsim.binary,
            "validate",
            *files,
            "--timeout",
            "3s",
            "--json",
            "--out",
            "out",
        )
        wait_for(saved.exists)
        os.kill(cluster.process_of(1), signal.SIGSTOP)
    first, last = json.loads(job.result().stdout)
    assert [first, last] == json.loads(saved.read_text())
    assert (job.result().returncode, first["verdict"], last["findings"][0]["ranks"]) == (
        1,
        "pass",
        [1],
    )


def test_an_export_cannot_replace_the_models_own_files(shardsim):
    model = shutil.copytree(
        ROOT / "scenarios/conformance/llama/model", shardsim.folder / "out/real/final"
    )
    file = shardsim.scenario(
        model={"kind": "causal_lm", "path": str(model)}, program=[{"export": "final"}]
    )
    assert "would replace the model's own files" in shardsim.refusal("validate", file)


def test_the_job_does_not_outlive_a_killed_command(running, cluster):
    running.kill()
    wait_for(lambda: not cluster.survivors())


def test_a_host_file_and_other_arguments_reach_mpirun(shardsim, cluster):
    (shardsim.folder / "hosts").write_text("localhost slots=2\n")
    # A result that mpirun has to cut, and so tags more than once.
    arguments = ["validate", shardsim.scenario(program=[{"train": 60}]), "--hostfile", "hosts"]
    environment = cluster.environment | cluster.local_settings
    del environment["OMPI_MCA_rmaps_base_oversubscribe"]
    refused = shardsim(*arguments, env=environment)
    assert refused.returncode == 3
    assert "not enough slots" in refused.stderr
    assert (
        shardsim(*arguments, "--", "--oversubscribe", "--tag-output", env=environment).returncode
        == 0
    )


def test_bad_input_is_refused_before_anything_starts(shardsim, cluster):
    file = shardsim.scenario()
    assert "either scenario files or --cases" in shardsim.refusal("validate")
    assert "either scenario files or --cases" in shardsim.refusal("validate", file, "--cases", 1)
    assert "absent: cannot be read" in shardsim.refusal("validate", file, "--hostfile", "absent")
    assert "needs 4 processes, and --processes is 2" in shardsim.refusal(
        "validate", file, "--processes", 2
    )
    assert "must be an ordinary file" in shardsim.refusal("validate", "/dev/stdin", input="")
    assert "try --dp 16" in shardsim.refusal("validate", shardsim.scenario(topology={"dp": 16384}))

    joined = cluster.mpirun("-n", 2, shardsim.binary, "validate", shardsim.scenario())
    assert joined.returncode == 2
    assert joined.stderr.count("needs 4 processes, and mpirun has started 2; try --dp 2") == 1


def test_without_mpirun_it_is_inconclusive(shardsim):
    result = shardsim("validate", shardsim.scenario(), env={"PATH": "/absent"})
    assert result.returncode == 3
    assert "cannot start mpirun" in result.stderr


@pytest.mark.parametrize("flags", [["--backend", "nccl"], ["--device", "cuda"]])
def test_without_a_gpu_it_is_inconclusive(shardsim, flags):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = shardsim("validate", shardsim.examples / "hpz_2048.yaml", "--json", *flags, env=hidden)
    assert result.returncode == 3
    assert result.stderr.startswith("shardsim: no GPU can be used")
    report = json.loads(result.stdout)
    assert report["verdict"] == "inconclusive"
    assert report["notes"][0] in result.stderr


@pytest.fixture(params=["doubles", pytest.param("gpus", marks=pytest.mark.gpu)])
def gpus(request, shardsim, cluster, monkeypatch):
    """Makes `shardsim` a program that has GPUs, and gives their number."""
    monkeypatch.setenv("TMPDIR", str(cluster.scratch))
    if request.param == "gpus":
        return cluster.take_gpus(4)
    shardsim.binary = cluster.program("shardsim_on_doubles")
    return 4


def test_ranks_that_share_a_gpu_give_the_simulators_digest(shardsim, gpus):
    names = ["awkward_parameters", "experts_in_a_leaf", "fine_tuning", "power_loss"]
    files = [shardsim.examples / f"{name}.yaml" for name in names]
    assert_equal_digests(
        validate(shardsim, *files, "--device", "cuda", "--dp", 3, "--processes", 3)
    )


def test_simulated_ranks_share_a_gpu(shardsim, gpus):
    on_cpu, on_gpu = (
        shardsim.report(shardsim.examples / "awkward_parameters.yaml", "--device", device)
        for device in ["cpu", "cuda"]
    )
    # A GPU takes three operators to apply a parameter, and the CPU one. On each of 12 ranks,
    # seven forward passes apply 12 parameters, and three of them the late one too.
    uses = on_cpu["checks"]["weights"] + 2 * 12 * (7 * 12 + 3)
    assert on_gpu["checks"] == on_cpu["checks"] | {"weights": uses}
    assert on_gpu["steps"][0]["loss"] == pytest.approx(on_cpu["steps"][0]["loss"], rel=1e-4)


def test_nccl_keeps_to_the_bounds(shardsim, gpus):
    names = ["hpz_2048_bf16", "hpz_2048_zeropp", "crash_and_resume"]
    files = [shardsim.examples / f"{name}.yaml" for name in names]
    flags = ["--dp", gpus, "--hpz", 2 - gpus % 2, "--ranks-per-node", 2, "--processes", gpus]
    reports = validate(shardsim, *files, "--backend", "nccl", *flags)
    assert [report["real"]["verdict"] for report in reports] == ["pass"] * 3
    assert (reports[0]["rounding"] is not None) == (gpus > 2)


def test_generated_cases_on_nccl(shardsim, gpus):
    report = validate(shardsim, "--cases", 12, "--backend", "nccl", "--processes", gpus)
    assert (report["verdict"], report["cases"]) == ("pass", 12)

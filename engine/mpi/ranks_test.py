"""The engine as a library, in processes that mpirun starts."""

import re
import signal
import subprocess

import pytest

BACKENDS = ["mpi", "doubles", pytest.param("nccl", marks=pytest.mark.gpu)]


def ranks_for(backend, cluster, wanted, least=1):
    return cluster.take_gpus(wanted, least) if backend == "nccl" else wanted


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_contract_of_a_communicator(cluster, backend):
    ranks = ranks_for(backend, cluster, 5)
    result = cluster.run(ranks, f"ranks_on_{backend}", "--small-messages", "--gtest_filter=-Huge.*")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("[  PASSED  ]") == ranks


@pytest.mark.nightly
@pytest.mark.parametrize("backend", ["mpi", BACKENDS[2]])
def test_a_count_past_two_to_the_31(cluster, backend):
    cluster.require_memory(10 << 30)
    ranks = ranks_for(backend, cluster, 2)
    result = cluster.run(ranks, f"ranks_on_{backend}", "--gtest_filter=Huge.*")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("[  PASSED  ] 1 test") == ranks


def losses(result):
    return {
        int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", result.stdout)
    }


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("place", "last_whole"), [("backward", 2), ("save", 1)])
def test_a_killed_job_resumes_at_another_size(cluster, backend, place, last_whole):
    ranks = ranks_for(backend, cluster, 4, least=2)
    victim = (f"ranks_on_{backend}", "--victim")
    undisturbed = losses(cluster.run(1, *victim, "other", 60))
    assert undisturbed[3] < 0.9 * undisturbed[2]

    killed = cluster.run(ranks, *victim, "saved", 60, int(signal.SIGKILL), 1, 2, place)
    assert killed.returncode == 128 + signal.SIGKILL
    assert cluster.survivors() == []
    torn = [file for file in (cluster.folder / "saved").iterdir() if file.stat().st_size == 0]
    assert len(torn) >= 1 if place == "save" else torn == []

    resumed = cluster.run(ranks - 1, *victim, "saved", 60)
    assert resumed.returncode == 0, resumed.stderr
    expected = {step: undisturbed[step] for step in range(last_whole, 4)}
    assert losses(resumed) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("place", ["backward", "save"])
def test_a_stopped_rank_is_named(cluster, backend, place):
    ranks = ranks_for(backend, cluster, 4, least=2)
    stop = (int(signal.SIGSTOP), 1, 2, place)
    result = cluster.run(ranks, f"ranks_on_{backend}", "--victim", "saved", 3, *stop)
    assert result.returncode == 1
    assert set(re.findall(r"rank \d+ did not answer.*", result.stderr)) == {
        "rank 1 did not answer within 3 s"
    }
    assert cluster.survivors() == []


@pytest.mark.parametrize("on", ["mpi", "doubles", pytest.param("gpus", marks=pytest.mark.gpu)])
def test_the_example_trains_without_the_simulator(cluster, on):
    ranks = cluster.take_gpus(4) if on == "gpus" else {"mpi": 4, "doubles": 2}[on]
    result = cluster.run(ranks, f"stock_layers_on_{on}")
    assert result.returncode == 0, result.stderr
    assert "step 100: loss" in result.stdout

    def symbols(name):
        return subprocess.check_output(["nm", "--demangle", cluster.program(name)], text=True)

    assert "shardsim::sim::" not in symbols(f"stock_layers_on_{on}")
    assert "shardsim::sim::" in symbols("stock_layers")

"""The stand-ins for DeepSpeed's compiled operators, beside those."""

from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).with_name("operators.py")
ON_GPUS = ["fused_adam", "qwz", "qgz"]
# The kernels are built with fast division, and add in an order of their own.
TOLERANCES = {
    torch.float32: {"rtol": 1e-5, "atol": 1e-6},
    torch.float16: {"rtol": 2**-8, "atol": 0},
}
MOST_CODES_OFF_BY_ONE = 0.02


def of_the_stand_in(shardsim, framework, operator):
    flags = [framework.target, "--dp=1", "--errors-only", "--allow-writes", SCRIPT]
    report = shardsim.outcome("launch", *flags, operator, "stand_in.pt", exit_code=3)
    assert report["findings"] == []
    return torch.load(shardsim.folder / "stand_in.pt")


def differences(found, expected):
    assert found.keys() == expected.keys()
    for name, ours in found.items():
        theirs = expected[name]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            yield f"{name}: {ours.dtype} {ours.shape}, expected {theirs.dtype} {theirs.shape}"
            continue
        distance = (ours.double() - theirs.double()).abs()
        if ours.is_floating_point():
            agrees = torch.allclose(ours, theirs, **TOLERANCES[ours.dtype])
        else:
            agrees = distance.max() <= 1 and distance.mean() <= MOST_CODES_OFF_BY_ONE
        if not agrees:
            yield f"{name}: {distance.count_nonzero()} differ, by up to {distance.max():.3g}"


def compare(shardsim, framework, operator):
    framework.run(SCRIPT, operator, "real.pt")
    real = torch.load(shardsim.folder / "real.pt")
    assert list(differences(of_the_stand_in(shardsim, framework, operator), real)) == []


@pytest.mark.gpu
@pytest.mark.parametrize("operator", [*ON_GPUS, "cpu_adam"])
def test_on_a_gpu(shardsim, framework, cluster, operator):
    cluster.take_gpus(1)
    compare(shardsim, framework, operator)


@pytest.mark.nightly
def test_the_adam_of_the_cpu(shardsim, framework):
    compare(shardsim, framework, "cpu_adam")


@pytest.mark.parametrize("operator", ON_GPUS)
def test_a_stand_in_that_is_a_little_off_would_show(shardsim, framework, operator):
    results = of_the_stand_in(shardsim, framework, operator)
    assert list(differences(results, results)) == []
    # To an integer, this rounds towards zero.
    scaled = {name: (it * 0.99).to(it.dtype) for name, it in results.items()}
    assert len(list(differences(scaled, results))) == len(results)

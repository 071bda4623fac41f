"""The scripts of examples/ and regressions/."""

import ast
import os
import subprocess

import pytest

RELEASE = "0.19.5"

# The script on real processes, with only what Trainer and DeepSpeed need to run on a CPU.
OVER_GLOO = """\
    import runpy, sys, types
    from shardsim import accommodations

    rank, store, scratch, script = int(sys.argv[1]), *sys.argv[2:]
    place = types.SimpleNamespace(rank=rank, ranks=2, ranks_per_node=8)
    accommodations.before_imports(scratch)
    accommodations.in_rank(place)
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    accommodations.for_deepspeed(place, print)
    accommodations.for_trainer(print)
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
    """


def launch(shardsim, script, *arguments, flags=(), dp=2, release=RELEASE, exit_code=0):
    command = ["launch", "--dp", dp, "--target", f"deepspeed=={release}", *flags]
    return shardsim.outcome(*command, shardsim.root / script, *arguments, exit_code=exit_code)


@pytest.mark.parametrize("name", ["plain_deepspeed", "trainer", "fsdp2"])
def test_each_kind_of_script_passes_on_64_ranks(shardsim, cluster, name):
    cluster.require_memory(5 << 30)
    report = launch(shardsim, f"examples/scripts/{name}.py", dp=64)
    assert report["real_ranks"] is None
    assert report["values_checked"] == ("update" in report["checks_made"]) == (name != "fsdp2")


def test_trainer_has_the_losses_that_it_has_over_gloo(shardsim, tmp_path):
    def logged(output):
        lines = [line for line in output.splitlines() if line.startswith("{'loss'")]
        return [ast.literal_eval(line) for line in lines]

    example = shardsim.root / "examples/scripts/trainer.py"
    script = shardsim.script(
        "import deepspeed, sys\nprint('on', sys.executable, deepspeed.__path__[0], sep='\\t')\n"
        + example.read_text()
    )
    simulated = shardsim("launch", "--dp", 2, "--target", f"deepspeed=={RELEASE}", script)
    assert simulated.returncode == 0, simulated.stdout
    _, python, deepspeed = simulated.stdout.splitlines()[0].split("\t")

    path = f"{shardsim.root / 'python'}:{os.path.dirname(deepspeed)}"
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    arguments = [tmp_path / "store", tmp_path, example]
    command = [python, shardsim.script(OVER_GLOO)]
    ranks = [subprocess.Popen([*command, rank, *arguments], **options) for rank in "01"]
    try:
        real, _ = (rank.communicate(timeout=600)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert len(logged(real)) == 3
    assert logged(simulated.stdout) == logged(real)


@pytest.mark.parametrize(
    ("name", "release", "flags", "parameter", "words"),
    [
        ("copied_head", "0.18.0", [], "old.weight", "GatheredParameters"),
        ("modules_to_save", "0.18.0", [], None, "lm_head.modules_to_save.default"),
        ("resumed_adapter", RELEASE, ["--resume-at", 2], "lora_A.default.weight", "in flight"),
        ("empty_group", RELEASE, [], None, "drops an empty parameter group"),
    ],
)
def test_a_regression_fails_until_it_is_corrected(
    shardsim, tmp_path, name, release, flags, parameter, words
):
    script = f"regressions/scripts/{name}.py"
    (finding,) = launch(shardsim, script, flags=flags, release=release, exit_code=1)["findings"]
    assert words in finding["message"]
    assert parameter is None or finding["parameter"].endswith(parameter)

    shardsim.folder = tmp_path / "afresh"
    shardsim.folder.mkdir()
    assert launch(shardsim, script, "--corrected", flags=flags)["values_checked"]

"""The scripts of examples/ and regressions/."""

import ast
import json
import os
import re
import subprocess

import pytest

RELEASE = "0.20.4"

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
    accommodations.for_deepspeed(None, print)
    accommodations.for_trainer(print)
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
    """


def launch(shardsim, script, *arguments, flags=(), dp=2, release=RELEASE, exit_code=0):
    command = ["launch", "--dp", dp, "--target", f"deepspeed=={release}", *flags]
    return shardsim.outcome(*command, shardsim.root / script, *arguments, exit_code=exit_code)


@pytest.mark.parametrize("dp", [8, pytest.param(64, marks=pytest.mark.nightly)])
@pytest.mark.parametrize("name", ["plain_deepspeed", "trainer", "fsdp2"])
def test_each_kind_of_script_passes_with_its_values_checked(shardsim, cluster, name, dp):
    cluster.require_memory(dp * 80 << 20)
    report = launch(shardsim, f"examples/scripts/{name}.py", dp=dp)
    assert report["findings"] == []
    assert report["real_ranks"] is None
    assert report["values_checked"]
    assert {"outputs", "gradients", "update", "data"} <= set(report["checks_made"])


def test_trainers_loss_is_ours_under_accumulation_and_its_saves_are_no_edits(shardsim):
    example = (shardsim.root / "examples/scripts/trainer.py").read_text()
    source = example.replace("max_steps=3,", "max_steps=3, gradient_accumulation_steps=2,")
    source += "print('logged', [it['loss'] for it in trainer.state.log_history[:3]])"
    result = shardsim("launch", "--dp", 2, shardsim.newest, "--json", shardsim.script(source))
    report = json.loads(result.stdout)
    assert (result.returncode, report["checks_not_made"]) == (0, {})
    logged = ast.literal_eval(result.stderr.partition("logged ")[2].splitlines()[0])
    assert [step["loss"] for step in report["steps"]] == pytest.approx(logged, rel=1e-5)


@pytest.mark.nightly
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
        pytest.param(
            "resumed_adapter",
            "0.19.5",
            ["--resume-at", 2],
            "lora_A.default.weight",
            "in flight",
            marks=pytest.mark.nightly,
        ),
        ("empty_group", "0.18.0", [], None, "drops an empty parameter group"),
    ],
)
def test_a_regression_fails_until_it_is_corrected(shardsim, name, release, flags, parameter, words):
    script = f"regressions/scripts/{name}.py"
    (finding,) = launch(shardsim, script, flags=flags, release=release, exit_code=1)["findings"]
    assert words in finding["message"]
    assert parameter is None or finding["parameter"].endswith(parameter)
    assert launch(shardsim, script, "--corrected", flags=flags)["values_checked"]


@pytest.mark.parametrize(
    "settings", ['fsdp="full_shard auto_wrap", fsdp_config={"version": 2}', ""]
)
def test_trainer_is_checked_on_fsdp2_and_on_ddp(shardsim, settings):
    example = (shardsim.root / "examples/scripts/trainer.py").read_text()
    source = re.sub(r"(?s)deepspeed=\{.*?\n\)", f"bf16=True, {settings})", example)
    report = shardsim.launch(source, shardsim.newest, dp=2)
    assert report["checks_not_made"] == {}
    assert ("accelerate was told that FSDP2 runs on CPUs" in report["accommodations"]) == bool(
        settings
    )

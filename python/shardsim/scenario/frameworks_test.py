"""Scenarios on FSDP2, and on DeepSpeed's other stages."""

import pytest

LAYERS = [{"name": "a", "params": {"w": [5], "v": [3, 2]}}, {"name": "b", "params": {"w": [1]}}]
PROBE = {"kind": "probe", "layers": LAYERS}
NARROW = {
    "bf16": {"enabled": True},
    "gradient_accumulation_steps": 2,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "weight_decay": 0.1}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 3, "warmup_max_lr": 0.01}},
}


def scenario(shardsim, zero, config=(), restart=(), model=PROBE, name="scenario.json"):
    program = [
        {"train": 2},
        {"evaluate": 1},
        {"save": "a"},
        {"restart": dict(restart)},
        {"train": 1},
    ]
    config = {"zero_optimization": zero, **dict(config)}
    exports = [{"export": "m"}] * (zero["stage"] > 0 or "bf16" not in config)
    return shardsim.scenario(name, config=config, model=model, program=program + exports)


def test_every_stage_passes_every_check(shardsim):
    files = [scenario(shardsim, {"stage": it}, NARROW, name=f"{it}.json") for it in range(3)]
    for report in shardsim.outcome("run", *files, shardsim.newest, exit_code=0):
        assert {"weights", "gradients", "update", "resume"} <= report["checks"].keys()


def test_fsdp2_passes_every_check_and_restarts_at_another_size(shardsim):
    file = scenario(shardsim, {"stage": 3, "zero_hpz_partition_size": 2}, NARROW, {"dp": 2})
    report = shardsim.outcome("run", file, "--target=fsdp2", exit_code=0)
    assert report["target"].startswith("fsdp2 of torch 2.")
    assert {"weights", "gradients", "update", "resume", "export"} <= report["checks"].keys()


def test_a_flipped_bit_on_fsdp2_is_found_on_its_rank(shardsim):
    file = shardsim.scenario(model=PROBE, faults=[{"kind": "bit_flip", "rank": 2, "step": 1}])
    finding = shardsim.outcome("run", file, "--target=fsdp2", exit_code=1)["findings"][0]
    assert (finding["check"], finding["step"], finding["ranks"]) == ("weights", 1, [2])


def test_what_fsdp2_does_not_take_is_inconclusive(shardsim):
    report = shardsim.outcome("run", shardsim.scenario(), "--target=fsdp2", exit_code=3)
    assert "no scalar parameter" in report["notes"][-1]


@pytest.mark.parametrize("command", [["run"], ["sweep", "--fault=crash"], ["validate"]])
def test_our_engine_refuses_another_stage(shardsim, command):
    refusal = shardsim.refusal(*command, scenario(shardsim, {"stage": 2}))
    assert "the ZeRO stage is 2, and shardsim's engine has only stage 3" in refusal

"""What `plan` says of a rank's memory, beside what DeepSpeed takes."""

import json
import re
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("peak_memory.py")
CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
    # A plan leaves out what the optimizer needs during its step, which small sub-groups keep small.
    "zero_optimization": {"stage": 3, "sub_group_size": 10**7, "reduce_bucket_size": 10**7},
}


def planned_and_measured_bytes(shardsim, framework, ranks, width):
    model = {
        "model_type": "llama",
        "vocab_size": 2 * width,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
    }
    (shardsim.folder / "config.json").write_text(json.dumps(model))
    (shardsim.folder / "ds_config.json").write_text(json.dumps(CONFIG))
    plan = shardsim.plan("--config", "ds_config.json", "--model", ".", "--dp", ranks)
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}"]
    said = framework.run(*launcher, SCRIPT, ".")
    return plan["memory"]["peak_bytes"], int(re.search(r"peak bytes: (\d+)", said)[1])


@pytest.mark.gpu
def test_the_peak_is_the_planned_one(shardsim, framework, cluster, record_property):
    ranks = cluster.take_gpus(8)
    planned, measured = planned_and_measured_bytes(shardsim, framework, ranks, width=2048)
    record_property("planned_bytes", planned)
    record_property("measured_bytes", measured)
    assert measured == pytest.approx(planned, rel=0.2)


@pytest.mark.nightly
def test_both_figures_can_be_had_over_gloo(shardsim, framework):
    framework.variables |= {"DS_ACCELERATOR": "cpu"}  # Which counts all of the process's memory.
    planned, measured = planned_and_measured_bytes(shardsim, framework, 2, width=64)
    assert 0 < planned < measured

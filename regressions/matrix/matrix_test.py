"""No false alarm on healthy jobs. ci/test runs a few, and ci/nightly all."""

import itertools
import random
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("job.py")
FRAMEWORKS = ["0", "1", "2", "3", "fsdp2", "hsdp", "ddp"]
FAMILIES = ["llama", "qwen2", "gemma2", "mixtral", "gpt2", "gpt_neox", "opt", "bert", "t5", "vit"]


def draw(number, framework, family):
    """Only what the framework offers."""
    dice = random.Random(number)
    is_deepspeed = framework.isdigit()
    precisions = ["fp32", "bf16", "autocast"] + ["fp16"] * is_deepspeed
    precision = dice.choice(precisions)
    optimizers = ["AdamW", "AdamW", "Adam", "SGD", "Adagrad", "Lion" if is_deepspeed else "RMSprop"]
    extras = {
        "offload": framework in ("1", "2", "3"),
        "recompute": True,
        "lora": family != "vit",
        "init": framework == "3",
        "wide": precision == "bf16" and framework not in ("0", "ddp"),
    }
    chosen = [name for name, may in extras.items() if may and dice.random() < 0.4]
    settings = [framework, family, precision, dice.choice(optimizers), dice.choice("123"), *chosen]
    return 4 if framework == "hsdp" else dice.choice([2, 3]), settings


def jobs():
    pairs = list(itertools.product(FRAMEWORKS, FAMILIES)) * 3
    for number, pair in enumerate(pairs):
        dp, settings = draw(number, *pair)
        marks = () if number < 70 and number % 11 == 0 else pytest.mark.nightly
        yield pytest.param(dp, settings, marks=marks, id="-".join([str(number), *settings]))


@pytest.mark.parametrize(("dp", "settings"), list(jobs()))
def test_a_healthy_job_passes_with_its_values_checked(shardsim, dp, settings):
    result = shardsim("launch", "--dp", dp, shardsim.newest, JOB, *settings)
    assert result.returncode == 0, result.stdout[result.stdout.find("\n  checks") :]

"""No false alarm on healthy jobs. ci/test runs a few, and ci/nightly all."""

import itertools
import random
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("healthy_job.py")
FRAMEWORKS = ["0", "1", "2", "3", "fsdp2", "hsdp", "ddp"]
FAMILIES = ["llama", "qwen2", "gemma2", "mixtral", "gpt2", "gpt_neox", "opt", "bert", "t5", "vit"]
RARE = [f"{stage} llama autocast16 AdamW 1" for stage in "0123"]
RARE += ["3 llama fp32 AdamW 1 nvme", "3 llama bf16 AdamW 2 nvme init"]
RARE += [f"{stage} llama {kind} Muon 2" for stage in "0123" for kind in ("fp32", "bf16")]
RARE += ["2 gpt2 fp16 Muon 1", "3 gpt2 fp16 Muon 2 init"]
RARE += ["2 qwen2 bf16 Muon 2 offload", "3 qwen2 fp16 Muon 1 offload"]
RARE += ["1 gpt2 fp32 AdamW 2 trainer", "2 t5 fp16 AdamW 3 trainer recompute"]
RARE += ["3 qwen2 bf16 AdamW 2 trainer lora", "3 mixtral fp16 AdamW 3 trainer offload"]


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
        marks = () if number in (1, 11, 22, 33, 44, 55, 66) else pytest.mark.nightly
        yield pytest.param(dp, settings, marks=marks, id="-".join([str(number), *settings]))
    for job in RARE:
        yield pytest.param(2, job.split(), marks=pytest.mark.nightly, id=job.replace(" ", "-"))


def known_bug_of(dp, framework, _, precision, optimizer, *rest):
    """The words of its finding. Each has a case in regressions/cases/."""
    if framework == "0" and precision == "fp16":
        return "the loss scale was taken out twice"  # stage0_loss_not_scaled
    is_bf16_wrapper = framework == "1" and "wide" in rest and "offload" not in rest
    if (framework == "0" or is_bf16_wrapper) and precision == "bf16" and optimizer == "Adagrad":
        return "KeyError in state_dict"  # stage0_adagrad_saved
    if framework != "0" and precision == "autocast16":
        return "the loss scale was taken out twice"  # autocast_clipped_while_scaled
    if framework == "2" and "wide" in rest and dp == 3:
        return "FAIL gradients  step 0"  # stage2_divided_in_16_bits
    return ""


@pytest.mark.parametrize(("dp", "settings"), list(jobs()))
def test_a_healthy_job_passes_unless_its_framework_has_a_bug(shardsim, dp, settings):
    result = shardsim("launch", "--dp", dp, shardsim.newest, JOB, *settings)
    summary = result.stdout[result.stdout.find("\n  checks") :]
    bug = known_bug_of(dp, *settings)
    assert (result.returncode, bug in summary) == (int(bool(bug)), True), summary

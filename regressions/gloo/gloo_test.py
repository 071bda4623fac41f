"""Each script here shows its bug without shardsim, on the release that docs/findings.md names."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.nightly

HERE = Path(__file__).parent
SCRIPTS = {
    "fsdp2_recomputed_dropout.py": ("0.20.4", "the gradient is of a loss of"),
    "loss_and_logits_divided_twice.py": ("0.19.5", "the weight is 0.9375, expected 0.875"),
    "staged_gradients_not_reduced.py": ("0.20.4", "expected 0.75"),
    "untied_head_replaced.py": ("0.18.0", "a new adapter has changed the logits"),
}
MODELS = {
    "marian": "not enough values to unpack",
    "pegasus": "not enough values to unpack",
    "roformer": "not enough values to unpack",
    "rwkv": "tuple index out of range",
    "xlstm": "tuple index out of range",
    "lara_mini": "split_with_sizes expects",
    "param2moe": "split_with_sizes expects",
    "sarvam_moe": "split_with_sizes expects",
    "switch_transformers": "to have the same dtype",
    "xglm": "mixed dtype",
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_finds_a_wrong_value(shardsim, script):
    release, symptom = SCRIPTS[script]
    errors = shardsim.run_alone(release, HERE / script).stderr.splitlines()
    assert any(it.startswith("AssertionError") and symptom in it for it in errors), errors


@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_unsharded_and_fails_under_zero3(shardsim, model):
    result = shardsim.run_alone("0.20.4", HERE / "pretrained_under_zero3.py", model)
    assert "it trains unsharded" in result.stdout
    assert result.returncode != 0
    assert MODELS[model] in result.stderr

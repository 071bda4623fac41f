"""shardsim beside transformers and plain PyTorch."""

import json
import random
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from testing import (
    ADAMW,
    SIZES,
    assert_same_steps,
    loss_of,
    noisy_model,
    train_plainly,
    write_tokens,
)
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
SLIDING = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CONTEXT = {"original_max_position_embeddings": 128}


def assert_same_training(report, steps, exported, weights):
    assert_same_steps(report, steps)
    torch.testing.assert_close(
        load_file(exported / "model.safetensors"), weights, rtol=1e-4, atol=1e-5
    )


def test_the_stored_llama_case(shardsim):
    case = HERE / "llama"
    assert_same_training(
        shardsim.report(case / "scenario.yaml"),
        json.loads((case / "expected.json").read_text())["steps"],
        shardsim.folder / "out/final",
        load_file(case / "expected.safetensors"),
    )


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"pad_token_id": 3, "attention_bias": True, "mlp_bias": True}),
        ("llama", {"tie_word_embeddings": True, "rope_scaling": LLAMA3 | CONTEXT}),
        ("llama", {"hidden_act": "gelu", "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("mistral", {"sliding_window": 4, "head_dim": 6, "rope_theta": 100.0}),
        ("mistral", {"sliding_window": None, "hidden_act": "gelu_pytorch_tanh"}),
        ("qwen2", SLIDING),
        ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0} | CONTEXT}),
        ("qwen3", {"head_dim": 10, "tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 4, "attention_bias": True, "hidden_act": "relu"} | SLIDING),
    ],
)
def test_each_model_type_trains_as_in_transformers(shardsim, model_type, settings):
    model = noisy_model(model_type, settings)
    model.save_pretrained(shardsim.folder / "model", max_shard_size="20KB")
    assert (shardsim.folder / "model/model.safetensors.index.json").exists()
    tokens = random.Random(0)
    rows = [tokens.choices(range(37), k=tokens.randint(2, 12)) for _ in range(29)]
    write_tokens(shardsim.folder, rows)

    scenario = shardsim.scenario(
        topology={"dp": 6, "ranks_per_node": 3},
        config={
            "train_micro_batch_size_per_gpu": 2,
            "gradient_accumulation_steps": 2,
            "optimizer": {"type": "AdamW", "params": ADAMW},
            "zero_optimization": {"zero_hpz_partition_size": 3, "param_persistence_threshold": 20},
        },
        model={"kind": "causal_lm", "path": "model"},
        data={"tokens": "tokens.jsonl"},
        program=[{"train": 3}, {"export": "final"}],
    )
    report = shardsim.report(scenario)
    steps = train_plainly(model, rows, steps=3, micro_batches=12, micro_batch_size=2)
    weights = {name: value.detach() for name, value in model.named_parameters()}
    assert_same_training(report, steps, shardsim.folder / "out/final", weights)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3"])
def test_transformers_loads_the_export_of_an_inline_model(shardsim, model_type):
    config = SIZES | {"model_type": model_type, "initializer_range": 0.3}
    del config["num_key_value_heads"]
    rows = [[5, 1, 36, 0, 7]]
    write_tokens(shardsim.folder, rows)
    scenario = shardsim.scenario(
        model={"kind": "causal_lm", "config": config},
        data={"tokens": "tokens.jsonl"},
        program=[{"train": 1}, {"evaluate": 1}, {"export": "final"}],
    )
    (evaluation,) = shardsim.report(scenario)["evaluations"]
    model = AutoModelForCausalLM.from_pretrained(shardsim.folder / "out/final")
    assert evaluation["loss"] == pytest.approx(loss_of(model, rows).item(), rel=1e-4)


@pytest.mark.nightly
def test_a_real_checkpoint(shardsim):
    try:
        folder = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            allow_patterns=["config.json", "model.safetensors"],
        )
    except OSError as error:
        pytest.skip(f"the checkpoint could not be downloaded: {error}")
    tokens = random.Random(0)
    rows = [tokens.choices(range(49152), k=16) for _ in range(8)]
    write_tokens(shardsim.folder, rows)
    scenario = shardsim.scenario(
        config={"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 2}},
        model={"kind": "causal_lm", "path": folder},
        data={"tokens": "tokens.jsonl"},
    )
    result = shardsim("run", "--json", scenario)
    if result.returncode == 2 and "of memory" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stdout + result.stderr

    first, _ = json.loads(result.stdout)["steps"]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = loss_of(model, rows[:4]).item()
    print(f"first loss: {first['loss']} here, {expected} in transformers")
    assert first["loss"] == pytest.approx(expected, rel=1e-4)

"""Training with transformers and plain PyTorch, for the tests to compare with."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Softmax all but ignores a key's bias, so part of its gradient is rounding noise, which Adam
# multiplies by lr / eps. At 1e-6, transformers' own attention kernels drift apart by about 1e-5.
ADAMW = {"lr": 0.01, "betas": [0.9, 0.95], "eps": 1e-4, "weight_decay": 0.1}
SIZES = {
    "vocab_size": 37,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def noisy_model(model_type, settings):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES, **settings))
    with torch.no_grad():
        for parameter in model.parameters():  # So that biases and norms matter.
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def assert_same_steps(report, steps):
    for key in ("loss", "grad_norm"):
        found = [step[key] for step in report["steps"]]
        assert found == pytest.approx([step[key] for step in steps], rel=1e-4)


def write_tokens(folder, rows):
    lines = (json.dumps({"input_ids": row}) + "\n" for row in rows)
    (folder / "tokens.jsonl").write_text("".join(lines))


def loss_of(model, rows):
    length = max(map(len, rows))
    labels = torch.tensor([row + [-100] * (length - len(row)) for row in rows])
    return model(input_ids=labels.clamp(min=0), attention_mask=labels >= 0, labels=labels).loss


def train_plainly(model, rows, steps, micro_batches, micro_batch_size):
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    samples = iter(rows * steps * micro_batches)
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        batches = [[next(samples) for _ in range(micro_batch_size)] for _ in range(micro_batches)]
        loss = sum(loss_of(model, batch) for batch in batches) / micro_batches
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        history.append({"loss": loss.item(), "grad_norm": norm.item()})
    return history

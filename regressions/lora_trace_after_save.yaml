format: 1
about: |
  After a save, the second micro-batch of stock LoRA departs from the fetch order that the first
  recorded. It passes without the save. As in lora_resume.yaml, that has left the persistent
  parameters gathered.
topology: {dp: 2}
config:
  gradient_accumulation_steps: 2
  zero_optimization: {stage: 3, stage3_max_live_parameters: 0}
model:
  kind: causal_lm
  config:
    model_type: llama
    vocab_size: 6
    hidden_size: 4
    intermediate_size: 3
    num_hidden_layers: 1
    num_attention_heads: 2
program:
  - add_lora: {target_modules: all-linear}
  - save: a
  - train: 1
deepspeed:
  - passes: [0.16.4]
  - fails: [0.17.6, 0.18.0]
    cause: "error: RuntimeError in fetch_sub_module: tracing error at step # at deepspeed/runtime/zero/partitioned_param_coordinator.py:fetch_sub_module"
    needs: ["a frozen parameter", "a language model", "accumulation", "add_lora", "save"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: RuntimeError in _fetch_sub_module_impl: tracing error at step # at deepspeed/runtime/zero/partitioned_param_coordinator.py:_fetch_sub_module_impl"
    needs: ["a frozen parameter", "a language model", "accumulation", "add_lora", "save"]

format: 1
about: |
  An adapter multiplies its two matrices without calling their modules. DeepSpeed notices such a
  borrowed parameter only if it is fully released at the read. After a load the small, persistent
  one is not, so a later read met it in flight, with no elements. Training from scratch worked.
  https://github.com/deepspeedai/DeepSpeed/issues/7436
topology: {dp: 2}
config:
  gradient_accumulation_steps: 2
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 40, stage3_prefetch_bucket_size: 50}
model:
  kind: probe
  layers:
    - {name: base, params: {weight: [64, 8], bias: [64]}, frozen: true}
    - name: adapter
      reads: [adapter.lora_B.weight, adapter.lora_A.weight]
      layers:
        - {name: lora_A, params: {weight: [2, 8]}}
        - {name: lora_B, params: {weight: [64, 2]}}
    - {name: out, params: {weight: [8, 64], bias: [8]}, frozen: true}
program:
  - train: 3
  - save: a
  - restart: {from: a}
  - train: 3
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "error: a parameter that a module borrows was read in the backward pass while  at deepspeed/runtime/fp16/loss_scaler.py:backward"
    needs: ["a borrowed parameter", "save"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: a parameter that a module borrows was read in the backward pass while  at deepspeed/runtime/engine.py:backward"
    needs: ["a borrowed parameter", "save"]

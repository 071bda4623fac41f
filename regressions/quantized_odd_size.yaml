format: 1
about: |
  DeepSpeed's qwZ refuses a shard whose length is not a multiple of 8, and does not pad it.
topology: {dp: 2}
config:
  fp16: {enabled: true, loss_scale: 1}
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [6]}}
program:
  - train: 1
hazard:
  when: qwz && fmod(shard_numel, 8) > 0
  effect: qwZ asserts if the shards that it gathers together are no multiple of 8 elements
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: AssertionError in quantize: Qantized weight requires the number of wei at deepspeed/runtime/zero/partition_parameters.py:quantize"
    needs: ["qwZ", "several ranks"]
  - fails: [0.20.4]
    cause: "error: AssertionError in quantize: Quantized weight requires the number of we at deepspeed/runtime/zero/weight_quantizer.py:quantize"
    needs: ["qwZ", "several ranks"]

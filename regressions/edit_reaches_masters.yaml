format: 1
about: |
  DeepSpeed rewrites 16-bit weights from their fp32 masters after each step, and an edit never
  reached those. Here it must also reach hpZ's quantized copies.
  https://github.com/deepspeedai/DeepSpeed/issues/2424
topology: {dp: 4}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 2
    zero_quantized_weights: true
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [9]}}
    - {name: b, params: {weight: [5]}}
program:
  - train: 1
  - edit: {parameter: a.weight, fill: 0.3, rank: 3}
  - evaluate: 1
  - train: 2
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: AssertionError in quantize: Qantized weight requires the number of wei at deepspeed/runtime/zero/partition_parameters.py:quantize"
    needs: ["qwZ", "several ranks"]
  - fails: [0.20.4]
    cause: "error: AssertionError in quantize: Quantized weight requires the number of we at deepspeed/runtime/zero/weight_quantizer.py:quantize"
    needs: ["qwZ", "several ranks"]

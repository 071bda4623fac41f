format: 1
about: |
  DeepSpeed's quantizer read the bits of a bf16 weight as fp16, and returned fp16 whatever it was
  given.
  https://github.com/deepspeedai/DeepSpeed/issues/7775
topology: {dp: 4}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_quantized_weights: true
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [40, 30], bias: [30]}}
program:
  - evaluate: 1
  - train: 2
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: AssertionError in quantize: Qantized weight requires the number of wei at deepspeed/runtime/zero/partition_parameters.py:quantize"
    needs: ["evaluate", "qwZ", "several ranks"]
  - fails: [0.20.4]
    cause: "error: AssertionError in quantize: Quantized weight requires the number of we at deepspeed/runtime/zero/weight_quantizer.py:quantize"
    needs: ["evaluate", "qwZ", "several ranks"]

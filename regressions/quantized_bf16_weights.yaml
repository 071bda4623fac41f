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

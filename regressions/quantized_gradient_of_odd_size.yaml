format: 1
about: |
  qgZ packs two values in a byte and splits them twice. DeepSpeed assumed that a gradient's size
  allowed that, and on three nodes of two ranks the pieces did not add up.
  https://github.com/deepspeedai/DeepSpeed/issues/5054
topology: {dp: 6, ranks_per_node: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_quantized_gradients: true
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [7, 5]}}
    - {name: b, params: {weight: [3, 6]}}
program:
  - train: 2

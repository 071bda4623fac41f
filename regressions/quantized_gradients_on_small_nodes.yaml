format: 1
about: |
  DeepSpeed's quantized reduction derived its sizes from 16 devices a node, whatever the nodes had.
  These have three, and the last has two.
  https://github.com/deepspeedai/DeepSpeed/pull/4085
topology: {dp: 11, ranks_per_node: 3}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_quantized_gradients: true
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [33, 20]}}
program:
  - train: 2

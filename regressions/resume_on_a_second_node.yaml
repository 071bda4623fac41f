format: 1
about: |
  DeepSpeed chose which slice of a universal checkpoint to load by the rank within the node, so
  every node got the first node's slices.
  https://github.com/deepspeedai/DeepSpeed/pull/7601
topology: {dp: 3, ranks_per_node: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [9, 7]}}
program:
  - train: 2
  - save: a
  - restart: {dp: 4}
  - train: 1

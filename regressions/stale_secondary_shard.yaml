format: 1
about: |
  DeepSpeed kept hpZ's secondary shards across an optimizer step, and went on to compute with the
  old weights. The loss merely converged badly.
  https://github.com/deepspeedai/DeepSpeed/issues/4851
topology: {dp: 4, ranks_per_node: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 2
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [6, 5]}}
    - {name: b, params: {weight: [11]}}
program:
  - train: 4
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

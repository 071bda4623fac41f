format: 1
about: |
  DeepSpeed filled a secondary shard by an asynchronous copy, and a prefetch could gather from it
  before the copy had run. Here a weight is released and wanted again right away.
  https://github.com/deepspeedai/DeepSpeed/issues/5059
topology: {dp: 4, ranks_per_node: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 2
    stage3_prefetch_bucket_size: 100
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [6, 5]}}
    - {name: b, params: {weight: [11]}}
    - {name: again, reads: [a.weight]}
program:
  - train: 4
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

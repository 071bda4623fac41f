format: 1
about: |
  DeepSpeed's checkpoint charged all padding to the last rank, and could not be converted when there
  was more than one shard of it. Here 14 elements leave five of twelve shards empty.
  https://github.com/deepspeedai/DeepSpeed/pull/6974
topology: {dp: 12}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [14]}}
program:
  - train: 1
  - save: a
  - restart: {dp: 5}
  - train: 1
  - export: model

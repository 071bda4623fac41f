format: 1
about: |
  zero_to_fp32 rounded a shard's length down where training rounds it up, so it failed on any
  parameter that the ranks did not divide.
  https://github.com/deepspeedai/DeepSpeed/pull/1380
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [3, 3], bias: [3]}}
    - {name: b, params: {weight: [5]}}
program:
  - train: 1
  - export: model
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

format: 1
about: |
  DeepSpeed padded the rank in a fragment's name to two digits and sorted the names as text, which
  goes wrong from rank 100 on.
  https://github.com/deepspeedai/DeepSpeed/pull/5395
topology: {dp: 104}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [26, 8]}}
program:
  - train: 1
  - save: a
  - restart: {dp: 3}
  - train: 1
  - export: model

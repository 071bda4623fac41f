format: 1
about: |
  DeepSpeed sorted the ranks' files as text, which puts rank 10 before rank 2, and joined the
  optimizer's state in that order.
  https://github.com/deepspeedai/DeepSpeed/pull/5342
topology: {dp: 12}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [9, 8]}}
program:
  - train: 2
  - save: a
  - restart: {dp: 2}
  - train: 1
  - export: model

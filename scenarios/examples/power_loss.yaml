format: 1
about: The power fails in the step after a save, and in the middle of the next save.
topology: {dp: 8}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [9, 7]}}
program:
  - train: 1
  - save: a
  - train: 1
  - restart: {}
  - train: 2
  - save: a
  - restart: {}
  - train: 1
faults:
  - {kind: power_loss, rank: 5, step: 1, at: backward}
  - {kind: power_loss, rank: 2, step: 3, at: 9}

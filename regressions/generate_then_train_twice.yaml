format: 1
about: |
  Generating between steps left DeepSpeed with a trace that was only partly cleared, and the second
  round popped from an empty queue.
  https://github.com/deepspeedai/DeepSpeed/pull/8043
topology: {dp: 1}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [4, 4]}}
    - {name: b, params: {weight: [5]}}
program:
  - evaluate: 2
  - train: 1
  - evaluate: 2
  - train: 1
  - evaluate: 1
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

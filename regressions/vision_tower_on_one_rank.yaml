format: 1
about: |
  One rank had images and the other only text, so the gathers of the vision layers had no partner
  and DeepSpeed hung. The model is at fault, and the run must say so.
  https://github.com/deepspeedai/DeepSpeed/issues/7170
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: vision, params: {weight: [4, 4]}, when: {ranks: [1]}}
    - {name: text, params: {weight: [6]}}
program:
  - train: 1
expect: {finding: collectives}
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

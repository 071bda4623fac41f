format: 1
about: |
  For a layer that ran several times in one pass, DeepSpeed gathered before only one of its backward
  visits. The others found the weights released.
  https://github.com/deepspeedai/DeepSpeed/pull/1227
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - name: block
      repeat: 3
      layers:
        - {name: first, params: {weight: [4, 4]}}
        - {name: second, params: {weight: [5]}}
program:
  - train: 3
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

format: 1
about: |
  A nested module handed its bias to an outer one. DeepSpeed did not see that the outer module used
  it, and had released it by then.
  https://github.com/deepspeedai/DeepSpeed/pull/2642
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - name: outer
      layers:
        - {name: inner, params: {weight: [4, 4], bias: [4]}}
        - {name: between, params: {weight: [5]}}
    - {name: consumer, reads: [outer.inner.bias]}
program:
  - train: 3
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]

format: 1
about: |
  DeepSpeed looked for overflows only in fp16 by default, so one infinite bf16 gradient turned the
  weights and Adam's moments into NaN, without a word.
  https://github.com/deepspeedai/DeepSpeed/pull/8035
topology: {dp: 2}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [4, 4]}}
program:
  - train: 3
faults:
  - {kind: nonfinite_gradient, rank: 1, step: 1}
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "recovery: a gradient was not finite, but the step was not skipped"
    needs: ["nonfinite_gradient"]
  - passes: [0.20.4]

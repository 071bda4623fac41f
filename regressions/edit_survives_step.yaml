format: 1
about: |
  In DeepSpeed a write to a gathered parameter does not reach the optimizer's copy of it, and the
  next step puts the old value back. edit_reaches_masters.yaml is the 16-bit case.
  https://github.com/deepspeedai/DeepSpeed/issues/2424
topology: {dp: 2}
config:
  optimizer: {type: SGD, params: {lr: 0.5}}
  gradient_clipping: 0
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: linear, params: {weight: [4]}}
program:
  - train: 1
  - edit: {parameter: linear.weight, fill: 3, rank: 0}
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "surgery: an edit did not reach the master weights, so the next step undoes it"
    needs: ["edit"]
  - passes: [0.20.4]

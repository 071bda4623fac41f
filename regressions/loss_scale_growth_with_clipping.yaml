format: 1
about: |
  The bug of loss_scale_growth.yaml. Clipping makes the step as long as it should be, so that only
  the gradient norm is wrong.
topology: {dp: 2}
config:
  fp16: {enabled: true, initial_scale_power: 2, loss_scale_window: 2}
  optimizer: {type: SGD}
  gradient_clipping: 0.01
model:
  kind: probe
  layers:
    - {name: linear, params: {weight: [4]}}
program:
  - train: 3
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "gradients: the gradients were unscaled by the next step's loss scale"
    needs: ["16 bits", "fp16"]

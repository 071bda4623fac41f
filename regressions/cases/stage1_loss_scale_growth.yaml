format: 1
about: |
  As loss_scale_growth, at stage 1: the step on which the loss scale grows gets half its gradient.
framework: deepspeed
dp: 1
config:
  fp16: {enabled: true, initial_scale_power: 4, loss_scale_window: 1}
  zero_optimization: {stage: 1}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [train: 3]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["a short loss_scale_window", "fp16"]

format: 1
about: |
  DeepSpeed doubles the loss scale before it unscales the gradients that were computed with the old
  one, so the step on which the scale grows is half as long. Upstream reports are of other stages;
  the link is to the code.
  https://github.com/deepspeedai/DeepSpeed/blob/edaa7221/deepspeed/runtime/zero/stage3.py
topology: {dp: 2}
config:
  fp16: {enabled: true, initial_scale_power: 2, loss_scale_window: 2}
  optimizer: {type: SGD, params: {lr: 0.5}}
  gradient_clipping: 0
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: linear, params: {weight: [4]}}
program:
  - train: 6
hazard:
  when: gets_gradient && dynamic_loss_scale
  effect: each step on which the loss scale grows is silently half as long
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "update: the gradients were unscaled by the next step's loss scale"
    needs: ["16 bits", "fp16"]

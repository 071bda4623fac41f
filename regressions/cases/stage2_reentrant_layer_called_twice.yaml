format: 1
about: |
  As reentrant_layer_called_twice, with the message that states the limit.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 2}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear, repeat: 2}], recompute: true, reentrant: true}
operations: [train: 1]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in reduce_ipg_grads: The parameter # has already been # at deepspeed/runtime/zero/stage_1_and_2.py:reduce_ipg_grads"
    needs: ["reentrant"]

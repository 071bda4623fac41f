format: 1
about: |
  At stage 3, a recomputed layer ends in a recomputed module that returns its input. The weights
  before that are then released when their backward pass reads them.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3}}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, module: Linear, layers: [{name: identity}]}, {name: head, module: Linear}]
  recompute: true
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in backward: The size of tensor a # at deepspeed/runtime/engine.py:backward"
    needs: ["recompute"]

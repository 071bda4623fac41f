format: 1
about: |
  The bug of reentrant_layer_called_twice.yaml, where the first gradient has been reduced when the
  second comes.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, reduce_bucket_size: 1}}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, params: {w: [2]}}, {name: b, params: {w: a.w}}, {name: head, module: Linear}]
  recompute: true
  reentrant: true
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AttributeError in __add_grad_to_ipg_bucket: # object has no attribute  at deepspeed/runtime/zero/stage3.py:__add_grad_to_ipg_bucket"
    needs: ["recompute", "reentrant"]

format: 1
about: |
  The bug of stage2_reentrant_layer_called_twice.yaml. After a second engine, the error has lost the
  parameter's name.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 2}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear, repeat: 2}], recompute: true, reentrant: true}
second_model: trained
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in reduce_ipg_grads: The parameter unknown has already  at deepspeed/runtime/zero/stage_1_and_2.py:reduce_ipg_grads"
    needs: ["reentrant"]

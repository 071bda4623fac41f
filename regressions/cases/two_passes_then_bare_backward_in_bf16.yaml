format: 1
about: |
  As two_passes_then_bare_backward, where the step first looks for an overflow.
framework: deepspeed
dp: 2
config: {bf16: {enabled: true}, zero_optimization: {stage: 1}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
loop: {backward: bare, two_passes: true}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: KeyError in has_overflow_partitioned_grads_serial: # at deepspeed/runtime/zero/stage_1_and_2.py:has_overflow_partitioned_grads_serial"
    needs: ["backward bare", "two_passes"]

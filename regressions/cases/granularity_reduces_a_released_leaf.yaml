format: 1
about: |
  As granularity_makes_the_first_leaf. A parameter's gradient then has the one element of its
  placeholder.
framework: deepspeed
dp: 2
config:
  zero_optimization:
    stage: 3
    stage3_module_granularity_threshold: 1023
    reduce_bucket_size: 1
    stage3_param_persistence_threshold: 0
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [1023], v: [2, 512]}}, {name: head, module: Linear}]}
operations: [{train: 2}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in __reduce_and_partition_ipg_grads: # != # Cannot reduce at deepspeed/runtime/zero/stage3.py:__reduce_and_partition_ipg_grads"
    needs: ["stage3_module_granularity_threshold"]

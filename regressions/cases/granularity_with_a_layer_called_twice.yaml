format: 1
about: |
  stage3_module_granularity_threshold alone leads to the bug of leaf_called_twice.yaml.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, stage3_module_granularity_threshold: 5}}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers:
    - {name: first, module: Linear}
    - {name: a, params: {w: [5]}, repeat: 2, module: Dropout}
    - {name: head, module: Linear}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in __reduce_and_partition_ipg_grads at deepspeed/runtime/zero/stage3.py:__reduce_and_partition_ipg_grads"
    needs: ["stage3_module_granularity_threshold"]

format: 1
about: |
  As two_passes_then_bare_backward. A gradient is then still in its bucket when the next one comes.
framework: deepspeed
dp: 1
config:
  gradient_accumulation_steps: 3
  zero_optimization: {stage: 3, reduce_bucket_size: 24}
  torch_autocast: {enabled: true}
model:
  layers:
    - {name: a, module: Embedding}
    - {name: b, module: Linear}
    - {name: head, module: Linear}
loop: {backward: bare, two_passes: true}
operations: [{train: 1}]
optimizer: {type: SGD}
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in __reduce_and_partition_ipg_grads at deepspeed/runtime/zero/stage3.py:__reduce_and_partition_ipg_grads"
    needs: ["backward bare", "two_passes"]

format: 1
about: |
  As granularity_makes_the_first_leaf. The placeholder is in fp32, for which there is no bucket.
framework: deepspeed
dp: 2
config:
  bf16: {enabled: true}
  torch_autocast: {enabled: true, dtype: bfloat16}
  zero_optimization:
    stage: 3
    stage3_module_granularity_threshold: 513
    stage3_param_persistence_threshold: 0
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, params: {w: [513], v: []}}, {name: head, module: Linear}]
  sharded_init: true
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: KeyError in reduce_independent_p_g_buckets_and_remove_grads: # at deepspeed/runtime/zero/stage3.py:reduce_independent_p_g_buckets_and_remove_grads"
    needs: ["16 bits", "stage3_module_granularity_threshold"]

format: 1
about: |
  As stage2_reentrant_layer_called_twice, where the first gradient has left already.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 2, reduce_bucket_size: 1}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear, repeat: 2}], recompute: true, reentrant: true}
operations: [train: 1]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in reduce_independent_p_g_buckets_and_remove_grads: The at deepspeed/runtime/zero/stage_1_and_2.py:reduce_independent_p_g_buckets_and_remove_grads"
    needs: ["reentrant"]

format: 1
about: |
  As two_passes_then_bare_backward. The next micro-batch finds its gradients marked as reduced.
framework: deepspeed
dp: 2
config:
  gradient_accumulation_steps: 2
  zero_optimization: {stage: 2, reduce_bucket_size: 16, overlap_comm: true}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
loop: {backward: bare, two_passes: true}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: AssertionError in reduce_independent_p_g_buckets_and_remove_grads: The at deepspeed/runtime/zero/stage_1_and_2.py:reduce_independent_p_g_buckets_and_remove_grads"
    needs: ["backward bare", "two_passes"]

format: 1
about: |
  As granularity_makes_the_model_a_leaf. With two forward passes, its gradients are silently zero
  even if it returns a tensor.
framework: deepspeed
dp: 1
config:
  zero_optimization: {stage: 3, stage3_module_granularity_threshold: 16, reduce_bucket_size: 1}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [3]}}, {name: head, module: Linear}]}
loop: {two_passes: true}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["stage3_module_granularity_threshold", "two_passes"]

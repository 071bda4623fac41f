format: 1
about: |
  With stage3_module_granularity_threshold the whole model may become a leaf. If that returns a
  dictionary, its gradients are silently zero.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, stage3_module_granularity_threshold: 1}}
optimizer: {type: SGD}
model: {layers: [{name: a, params: {w: []}}], returns: dict}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["returns", "stage3_module_granularity_threshold"]

format: 1
about: |
  As two_passes_then_bare_backward, but with the optimizer on the CPU nothing is raised, and the
  step takes gradients of zero.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 1, offload_optimizer: {device: cpu}}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
loop: {backward: bare, two_passes: true}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["backward bare", "offload_optimizer", "two_passes"]

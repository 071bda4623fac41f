format: 1
about: |
  Muon's update has the same size whatever the loss scale. Under torch_autocast in fp16 it is still
  divided by that scale, so the matrices hardly move.
framework: deepspeed
dp: 1
config:
  zero_optimization: {stage: 1}
  torch_autocast: {enabled: true, dtype: float16}
  optimizer: {type: Muon, params: {lr: 0.01}}
model: {layers: [{name: b, module: Linear}]}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["DeepSpeed's Muon", "autocast in fp16"]

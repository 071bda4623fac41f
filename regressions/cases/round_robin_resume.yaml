format: 1
about: |
  With round_robin_gradients, the order of a flat buffer depends on dp. From a universal checkpoint
  of another dp, the weights are silently mixed up.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 1, round_robin_gradients: true}}
optimizer: {type: AdamW, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear}, {name: head, module: Linear}]}
resume_dp: 1
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "resume: element # of the restored weight is # expected #"
    needs: ["resume_dp", "round_robin_gradients"]

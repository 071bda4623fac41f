format: 1
about: |
  As leaf_comes_first, where the script calls loss.backward() itself.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: b, leaf: true, params: {w: [5]}}, {name: head, module: Linear}]}
loop: {backward: bare}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in train: The size of tensor a # at job.py:train"
    needs: ["a leaf", "backward bare"]

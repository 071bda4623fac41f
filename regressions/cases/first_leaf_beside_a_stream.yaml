format: 1
about: |
  As leaf_comes_first, in a script that uses streams, whose stack ends in another way.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 3}}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, leaf: true, params: {w: [5]}}, {name: head, module: Linear, stream: true}]
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in backward: The size of tensor a # at job.py:train"
    needs: ["a layer on its own stream", "a leaf"]

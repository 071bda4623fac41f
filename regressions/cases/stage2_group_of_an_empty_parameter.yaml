format: 1
about: |
  Stages 1 and 2 leave out parameters without elements, and then read the first of each group.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 2}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [0]}}, {name: head, module: Linear}]}
groups: 3
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: IndexError in __init__: list index out of range at deepspeed/runtime/zero/stage_1_and_2.py:__init__"
    needs: ["an empty parameter", "groups"]

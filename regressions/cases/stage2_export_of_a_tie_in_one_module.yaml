format: 1
about: |
  Stages 1 and 2 have the bug of weights_tied_in_one_module too.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 2}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [5], v: a.w}}, {name: head, module: Linear}]}
operations: [{export: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "export: an export is not the live model"
    needs: ["a tie", "export"]

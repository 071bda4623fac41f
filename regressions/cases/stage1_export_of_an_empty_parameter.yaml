format: 1
about: |
  At stages 1 and 2, zero_to_fp32 omits a parameter without elements, so a strict load of the export
  fails.
framework: deepspeed
dp: 2
config: {zero_optimization: {stage: 1}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [0]}}, {name: head, module: Linear}]}
operations: [{export: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "export: an export is not the live model"
    needs: ["an empty parameter", "export"]

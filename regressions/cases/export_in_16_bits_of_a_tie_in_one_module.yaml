format: 1
about: |
  At stage 3, save_16bit_model asks each module for its parameters without duplicates, and so omits
  the second name of one that a module holds twice.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [5], v: a.w}}, {name: head, module: Linear}]}
operations: [{export_16_bits: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "export: an export is not the live model"
    needs: ["a tie", "export_16_bits"]

format: 1
about: |
  The zeros that stand for an unused matrix's gradient have the weights' type, and Muon's momentum
  that of the sum.
framework: deepspeed
dp: 1
config:
  fp16: {enabled: true}
  data_types: {grad_accum_dtype: fp32}
  zero_optimization: {stage: 1}
  optimizer: {type: Muon}
model: {layers: [{name: a, params: {w: [1, 1]}, when: {steps: []}}, {name: b, module: Linear}]}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in muon_update: expected dtype # for `end` but got dtype  at deepspeed/runtime/zero/muon/original_muon.py:muon_update"
    needs: ["16 bits", "DeepSpeed's Muon", "a type for gradients"]

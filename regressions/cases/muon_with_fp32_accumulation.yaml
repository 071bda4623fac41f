format: 1
about: |
  With Muon, 16-bit weights and gradients summed in fp32, the parameters that go to Adam silently
  get gradients of zero.
framework: deepspeed
dp: 1
config:
  bf16: {enabled: true}
  data_types: {grad_accum_dtype: fp32}
  optimizer: {type: Muon, params: {lr: 0.01}}
  zero_optimization: {stage: 2}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["16 bits", "DeepSpeed's Muon", "a type for gradients"]

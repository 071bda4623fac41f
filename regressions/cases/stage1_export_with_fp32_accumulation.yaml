format: 1
about: |
  At stage 1 in bf16 with gradients summed in fp32, DeepSpeed takes its BF16_Optimizer, whose
  checkpoint does not name a stage. zero_to_fp32 refuses it.
framework: deepspeed
dp: 2
config: {bf16: {enabled: true}, data_types: {grad_accum_dtype: fp32}, zero_optimization: {stage: 1}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}, {export: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: ValueError in parse_optim_states: # is not a zero checkpoint at deepspeed/utils/zero_to_fp32.py:parse_optim_states"
    needs: ["16 bits", "a type for gradients", "export", "stage 1"]

format: 1
about: |
  The bug of stage0_adagrad_saved.yaml, in the optimizer that stage 1 has for bf16 with gradients in
  fp32.
framework: deepspeed
dp: 2
config: {bf16: {enabled: true}, data_types: {grad_accum_dtype: fp32}, zero_optimization: {stage: 1}}
optimizer: {type: Adagrad, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}, {save: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: KeyError in state_dict: # at deepspeed/runtime/bf16_optimizer.py:state_dict"
    needs: ["16 bits", "a type for gradients", "stage 1"]

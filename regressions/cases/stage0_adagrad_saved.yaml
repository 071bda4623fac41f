format: 1
about: |
  Adagrad makes its state at once, for the parameters that DeepSpeed then replaces by masters. A
  save cannot number that state.
framework: deepspeed
dp: 1
config: {bf16: {enabled: true}, zero_optimization: {stage: 0}}
optimizer: {type: Adagrad, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [train: 1, save: a]
deepspeed:
  - fails: [0.20.4]
    cause: "error: KeyError in state_dict: # at deepspeed/runtime/fp16/unfused_optimizer.py:state_dict"
    needs: ["16 bits", "stage 0"]

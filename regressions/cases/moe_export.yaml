format: 1
about: |
  At stages 1 and 2, zero_to_fp32 takes the file of an expert for that of the model, and raises.
framework: deepspeed
dp: 2
config: {optimizer: {type: AdamW, params: {lr: 0.01}}, zero_optimization: {stage: 2}}
model: {layers: [{name: experts, module: MoE}, {name: head, module: Linear}]}
operations: [{export: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: ValueError in parse_model_states: # is not a model state checkpoint at deepspeed/utils/zero_to_fp32.py:parse_model_states"
    needs: ["MoE", "export"]

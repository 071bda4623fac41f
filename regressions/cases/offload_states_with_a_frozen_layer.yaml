format: 1
about: |
  At stage 3, offload_states lays all parameters out in a buffer that holds only the trainable ones.
framework: deepspeed
dp: 1
config: {optimizer: {type: AdamW}, zero_optimization: {stage: 3}}
model: {layers: [{name: a, module: Linear, frozen: true}, {name: head, module: Linear}]}
operations: [{offload_states: {}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in offload_states: start # at deepspeed/runtime/zero/stage3.py:offload_states"
    needs: ["offload_states"]

format: 1
about: |
  With expert parallelism, the ranks hold different experts under the same names. ds_to_universal
  joins them as if they were shards of one parameter, and raises.
framework: deepspeed
dp: 2
config: {optimizer: {type: AdamW, params: {lr: 0.01}}, zero_optimization: {stage: 1}}
model: {layers: [{name: experts, module: MoE}, {name: head, module: Linear}]}
operations: [{train: 1}, {save: a}, {universal_restart: {}}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in _merge_zero_shards: shape # is invalid for input of si at deepspeed/checkpoint/ds_to_universal.py:_merge_zero_shards"
    needs: ["MoE", "several ranks", "universal_restart"]

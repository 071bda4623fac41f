format: 1
about: |
  With offload_param, the shards of fp32 adapters move into one buffer of the model's type. Their
  secondary shards stay in fp32, so a weight's type depends on where it was gathered from.
framework: deepspeed
dp: 2
config:
  bf16: {enabled: true}
  zero_optimization: {stage: 3, zero_hpz_partition_size: 2, offload_param: {device: cpu}}
model: {layers: [{name: body, module: Linear}], sharded_init: true}
operations: [{add_lora: {target_modules: [body]}}, {train: 1}]
optimizer: {type: SGD}
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in forward: expected # and # to have the same dtype, but  at deepspeed/runtime/zero/linear.py:forward"
    needs: ["16 bits", "add_lora", "hpZ", "offload_param", "sharded_init"]

format: 1
about: |
  PEFT keeps adapters in fp32 and a module to save in the model's type. offload_param refuses
  trainable parameters of two types, and says so.
framework: deepspeed
dp: 1
config: {bf16: {enabled: true}, zero_optimization: {stage: 3, offload_param: {device: cpu}}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: body, module: Linear}, {name: head, module: Linear}], sharded_init: true}
operations: [{add_lora: {r: 2, target_modules: [body], modules_to_save: [head]}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: NotImplementedError in # # parameter offload keeps parameter partition at deepspeed/runtime/zero/stage3.py:_create_fp16_partitions_with_defragmentation"
    needs: ["16 bits", "add_lora", "offload_param", "sharded_init"]

format: 1
about: |
  The step writes the shards on the default stream, and the next gather reads them on its own
  without a wait. It is hidden by the gather of any persistent parameter, which synchronizes the
  device, and by the copy of a batch from the host.
framework: deepspeed
dp: 2
config:
  gradient_accumulation_steps: 2
  bf16: {enabled: true}
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0, stage3_max_reuse_distance: 0}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear}, {name: head, module: Linear}]}
loop: {batch_is_on_gpu: true}
operations: [train: 2]
deepspeed:
  - fails: [0.20.4]
    cause: "streams: two uses of a shard are not ordered"
    needs: ["several ranks"]

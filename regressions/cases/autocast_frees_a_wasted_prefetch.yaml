format: 1
about: |
  When the order of modules changes, a prefetched weight is cast on the default stream from a buffer
  that the gather stream may fill again. It is then released unread.
framework: deepspeed
dp: 2
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 4}
  torch_autocast: {enabled: true, dtype: bfloat16}
optimizer: {type: SGD}
model: {layers: [{name: a, when: {steps: [0]}}, {name: b, module: Linear}]}
operations: [{train: 2}]
deepspeed:
  - fails: [0.20.4]
    cause: "streams: memory is handed out again while another stream may still use it"
    needs: ["autocast", "several ranks"]

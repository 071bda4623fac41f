format: 1
about: |
  A release records only the current stream. The backward pass of a layer that runs on a stream of
  its own may still read weights that the next gather overwrites.
framework: deepspeed
dp: 2
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0, stage3_max_reuse_distance: 0}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers:
    - {name: z, module: Linear}
    - {name: a, params: {w: [7]}, stream: true}
    - {name: head, module: Linear}
operations: [{train: 2}]
deepspeed:
  - fails: [0.20.4]
    cause: "streams: memory is handed out again while another stream may still use it"
    needs: ["a layer on its own stream", "several ranks"]

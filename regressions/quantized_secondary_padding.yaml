format: 1
about: |
  The silent half of hpz_small_parameter.yaml, in a geometry on which DeepSpeed raises nothing. The
  last secondary shard ends in two elements of padding that are never written, and they set the
  scale of the quantization block that they share with real weights.
  https://github.com/deepspeedai/DeepSpeed/pull/8210
topology: {dp: 4}
config:
  fp16: {enabled: true, loss_scale: 1}
  zero_optimization:
    stage: 3
    zero_hpz_partition_size: 2
    zero_quantized_weights: true
    stage3_param_persistence_threshold: 0
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - {name: a, params: {bias: [30], weight: [32]}}
    - {name: b, params: {bias: [32], weight: [32]}}
program:
  - train: 3
hazard:
  when: qwz && padding > 0
  effect: unwritten padding silently sets the scale of qwZ's blocks
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "weights: on #a weight is further off than quantization can explain"
    needs: ["qwZ", "several ranks"]
  - passes: [0.20.4]

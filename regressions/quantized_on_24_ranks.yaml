format: 1
about: |
  ZeRO++ ran on 8, 16 and 32 ranks. On 24 its quantizer refused a length that was no multiple of 8.
  https://github.com/deepspeedai/DeepSpeed/issues/4386
topology: {dp: 24}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 8
    zero_quantized_weights: true
    zero_quantized_gradients: true
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [32, 32], bias: [32]}}
program:
  - train: 2

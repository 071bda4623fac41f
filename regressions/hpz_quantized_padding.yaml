format: 1
about: |
  The silent half of the bug in hpz_small_parameter.yaml. If an empty secondary shard is simply not
  copied, its memory stays unwritten. DeepSpeed quantizes neighbouring parameters in one block, so
  that garbage sets their scale.
  https://github.com/deepspeedai/DeepSpeed/issues/6659
  https://github.com/deepspeedai/DeepSpeed/pull/8210
topology: {dp: 64, ranks_per_node: 16}
config:
  bf16: {enabled: true}
  zero_optimization: {stage: 3, zero_hpz_partition_size: 16, zero_quantized_weights: true, stage3_param_persistence_threshold: 0, stage3_max_reuse_distance: 0}
model:
  kind: probe
  layers:
    - {name: linear, params: {bias: [32], weight: [129, 127]}}
program:
  - train: 3
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4]
    cause: "error: IndexError in _partition_param_sec: start out of range # at deepspeed/runtime/zero/partition_parameters.py:_partition_param_sec"
    needs: ["hpZ", "several ranks"]
  - fails: [0.19.5]
    cause: "error: AssertionError in quantize: Qantized weight requires the number of wei at deepspeed/runtime/zero/partition_parameters.py:quantize"
    needs: ["qwZ", "several ranks"]
  - fails: [0.20.4]
    cause: "error: AssertionError in quantize: Quantized weight requires the number of we at deepspeed/runtime/zero/weight_quantizer.py:quantize"
    needs: ["qwZ", "several ranks"]

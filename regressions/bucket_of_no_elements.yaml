format: 1
about: |
  DeepSpeed takes a reduce_bucket_size of 0, and divides by it.
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, reduce_bucket_size: 0}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [2]}}
program:
  - train: 1
hazard:
  when: gets_gradient && reduce_bucket_size == 0
  effect: a reduce_bucket_size of 0 is divided by
deepspeed:
  - fails: [0.16.4]
    cause: "error: ZeroDivisionError in report_ipg_memory_usage: float floor division by  at deepspeed/runtime/zero/stage3.py:report_ipg_memory_usage"
    needs: []
  - fails: [0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: ZeroDivisionError in report_ipg_memory_usage: float floor division by  at deepspeed/runtime/base_optimizer.py:report_ipg_memory_usage"
    needs: []

format: 1
about: |
  No trainable parameter has an element, and DeepSpeed looks for the first one that does.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [0]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "error: AssertionError in fetch_sub_module: {#: # #: #, #: # #: # #: # at deepspeed/runtime/zero/partitioned_param_coordinator.py:fetch_sub_module"
    needs: ["an empty parameter"]
  - fails: [0.19.4, 0.19.5]
    cause: "error: AssertionError in _fetch_sub_module_impl: {#: # #: #, #: # #: # #: # at deepspeed/runtime/zero/partitioned_param_coordinator.py:_fetch_sub_module_impl"
    needs: ["an empty parameter"]
  - fails: [0.20.4]
    cause: "error: StopIteration in # at deepspeed/runtime/zero/stage3.py:_create_fp16_partitions_with_defragmentation"
    needs: ["an empty parameter"]

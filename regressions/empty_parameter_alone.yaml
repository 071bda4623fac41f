format: 1
about: |
  A module's only parameter has no elements. DeepSpeed sees nothing to gather, and then asserts
  that it has been gathered.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [2]}}
    - {name: middle, params: {weight: [0]}}
    - {name: last, params: {weight: [2]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "error: AssertionError in fetch_sub_module: {#: # #: #, #: # #: # #: # at deepspeed/runtime/zero/partitioned_param_coordinator.py:fetch_sub_module"
    needs: ["an empty parameter"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: AssertionError in _fetch_sub_module_impl: {#: # #: #, #: # #: # #: # at deepspeed/runtime/zero/partitioned_param_coordinator.py:_fetch_sub_module_impl"
    needs: ["an empty parameter"]

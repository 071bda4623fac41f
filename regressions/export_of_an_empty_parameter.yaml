format: 1
about: |
  zero_to_fp32 finds no shard for a parameter without elements, and computes with None.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [0]}}
    - {name: last, params: {weight: [2]}}
program:
  - export: model
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: TypeError in contiguous: unsupported operand type# at deepspeed/utils/zero_to_fp32.py:contiguous"
    needs: ["an empty parameter", "export"]
  - passes: [0.20.4]

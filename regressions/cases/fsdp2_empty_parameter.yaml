format: 1
about: |
  FSDP2 shards and gathers a parameter without elements, but cannot pack its gradient.
framework: fsdp2
dp: 2
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, params: {w: [0]}, module: Linear}]}
operations: [train: 1]
torch:
  - fails: [2.13.0]
    cause: "error: RuntimeError in train: _chunk_cat expects non-empty tensor at job.py:train"
    needs: ["an empty parameter"]

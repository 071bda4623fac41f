format: 1
about: |
  An optimizer has no state for a parameter that has had no gradient yet. The new optimizer is given
  state for all, and dcp.load then misses it in the checkpoint.
framework: fsdp2
dp: 2
optimizer: {type: AdamW}
model: {layers: [{name: a, module: Linear, when: {steps: [1]}}, {name: head, module: Linear}]}
operations: [train: 1, save: a, restart: {}]
torch:
  - fails: [2.13.0]
    cause: "error: CheckpointException in main: CheckpointException # at job.py:main"
    needs: ["a layer that does not always run"]

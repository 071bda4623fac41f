format: 1
about: |
  As two_passes_then_bare_backward, where Muon is the first to miss the gradients.
framework: deepspeed
dp: 1
config:
  zero_optimization: {stage: 3, reduce_scatter: false}
  optimizer: {type: Muon}
model: {layers: [{name: a, module: Linear}]}
loop: {backward: bare, two_passes: true}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: KeyError in _apply_muon_to_accumulated_grads: # at deepspeed/runtime/zero/stage3.py:_apply_muon_to_accumulated_grads"
    needs: ["backward bare", "two_passes"]

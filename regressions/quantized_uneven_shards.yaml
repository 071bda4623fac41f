format: 1
about: |
  When it gathers one parameter alone, DeepSpeed cuts the padding off before it dequantizes, so the
  blocks are no longer those that were quantized. The kernel takes 8 elements at a time, so it goes
  wrong only once the blocks seem 8 elements shorter in all. Here it reads past the last block's step.
topology: {dp: 8}
config:
  fp16: {enabled: true, loss_scale: 1}
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [63]}}
program:
  - train: 1
hazard:
  # Without its padding, a shard's blocks of up to 8000 seem shorter. The kernel takes the block of
  # each run of 8 elements from the first of them, so it goes wrong once the shortfalls add up to 8.
  when: qwz && fmod(shard_numel, 8) == 0 && padding > 7 - fmod(7, dp * (int)((shard_numel + 7999) / 8000))
  effect: gathered alone, a padded parameter is dequantized in the wrong blocks
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "weights: on #a weight is further off than quantization can explain"
    needs: ["qwZ", "several ranks"]
  - passes: [0.20.4]

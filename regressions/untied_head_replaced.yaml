format: 1
about: |
  PEFT's ensure_weight_tying gives the head a saved copy of the embeddings, even in an untied model.
  The head's own weights are then silently out of use.
topology: {dp: 2}
model:
  kind: causal_lm
  config:
    model_type: llama
    vocab_size: 6
    hidden_size: 4
    intermediate_size: 3
    num_hidden_layers: 1
    num_attention_heads: 2
program:
  - add_lora: {r: 1, modules_to_save: [embed_tokens], ensure_weight_tying: true}
  - train: 1
deepspeed:
  - fails: [0.18.0]
    cause: "error: AttributeError in forward: # object has no attribute # at deepspeed/runtime/zero/parameter_offload.py:forward"
    needs: ["a frozen parameter", "a language model", "add_lora"]
  - passes: [0.19.4, 0.19.5, 0.20.4]

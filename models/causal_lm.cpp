#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <cmath>

#include "models/losses.h"

namespace shardsim::models {
namespace {

constexpr int64_t no_label = -100;

struct Projection {
  at::Tensor weight;
  std::optional<at::Tensor> bias;

  at::Tensor operator()(const at::Tensor& x) const { return at::linear(x, weight, bias); }
};

// Hands out the parameters in the order that the spec lists them.
class ParameterReader {
 public:
  ParameterReader(const CausalLmSpec& spec, std::span<const at::Tensor> tensors)
      : specs_(spec.parameters), tensors_(tensors) {}

  std::optional<at::Tensor> take_if(std::string_view suffix) {
    if (next_ == specs_.size() || !specs_[next_].name.ends_with(suffix)) return std::nullopt;
    return tensors_[next_++];
  }
  at::Tensor take(std::string_view suffix) { return take_if(suffix).value(); }
  Projection projection(std::string_view suffix) { return {take(suffix), take_if(".bias")}; }

 private:
  std::span<const ParameterSpec> specs_;
  std::span<const at::Tensor> tensors_;
  size_t next_ = 0;
};

struct Layer {
  explicit Layer(ParameterReader& reader)
      : query(reader.projection("q_proj.weight")),
        key(reader.projection("k_proj.weight")),
        value(reader.projection("v_proj.weight")),
        output(reader.projection("o_proj.weight")),
        query_norm(reader.take_if("q_norm.weight")),
        key_norm(reader.take_if("k_norm.weight")),
        gate(reader.projection("gate_proj.weight")),
        up(reader.projection("up_proj.weight")),
        down(reader.projection("down_proj.weight")),
        attention_norm(reader.take("input_layernorm.weight")),
        mlp_norm(reader.take("post_attention_layernorm.weight")) {}

  Projection query, key, value, output;
  std::optional<at::Tensor> query_norm, key_norm;
  Projection gate, up, down;
  at::Tensor attention_norm, mlp_norm;
};

// One forward pass. Hidden states are [rows * length, hidden].
class Decoder {
 public:
  Decoder(const CausalLmSpec& spec, int64_t length)
      : spec_(spec),
        length_(length),
        cos_(at::empty({length, spec.head_dim})),
        sin_(at::empty({length, spec.head_dim})) {
    const auto cos = cos_.accessor<float, 2>();
    const auto sin = sin_.accessor<float, 2>();
    const int64_t half = spec.head_dim / 2;
    const auto amplitude = static_cast<float>(spec.rope.amplitude);
    for (int64_t position = 0; position < length; ++position) {
      auto cos_row = cos[position];
      auto sin_row = sin[position];
      for (int64_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(position) * spec.rope.frequencies[i];
        cos_row[i] = cos_row[half + i] = amplitude * std::cos(angle);
        sin_row[half + i] = amplitude * std::sin(angle);
        sin_row[i] = -sin_row[half + i];
      }
    }
  }

  at::Tensor norm(const at::Tensor& x, const at::Tensor& weight) const {
    return at::rms_norm(x, {x.size(-1)}, weight, spec_.norm_epsilon);
  }

  at::Tensor run(const Layer& layer, int64_t window, const at::Tensor& x) const {
    const at::Tensor attended = x.add(attend(layer, window, norm(x, layer.attention_norm)));
    const at::Tensor normed = norm(attended, layer.mlp_norm);
    const at::Tensor gate = activate(layer.gate(normed));
    return attended.add(layer.down(gate.mul(layer.up(normed))));
  }

 private:
  at::Tensor attend(const Layer& layer, int64_t window, const at::Tensor& x) const {
    const at::Tensor query = rotate(split_heads(layer.query(x), layer.query_norm));
    const at::Tensor key = rotate(split_heads(layer.key(x), layer.key_norm));
    const at::Tensor value = split_heads(layer.value(x), std::nullopt);
    std::optional<at::Tensor> mask;
    if (window > 0 && window < length_)
      mask = at::ones({length_, length_}, at::kBool).tril().triu(1 - window);
    const at::Tensor mixed = at::scaled_dot_product_attention(
        query, key, value, mask, /*dropout_p=*/0, /*is_causal=*/!mask, /*scale=*/std::nullopt,
        /*enable_gqa=*/spec_.key_value_heads != spec_.heads);
    return layer.output(mixed.transpose(1, 2).reshape({x.size(0), -1}));
  }

  // To [rows, heads, length, head_dim].
  at::Tensor split_heads(const at::Tensor& x, const std::optional<at::Tensor>& norm_weight) const {
    const at::Tensor heads = x.view({x.size(0) / length_, length_, -1, spec_.head_dim});
    return (norm_weight ? norm(heads, *norm_weight) : heads).transpose(1, 2);
  }

  // Element i pairs with element i + head_dim / 2. The table of sines carries the sign.
  at::Tensor rotate(const at::Tensor& x) const {
    return x.mul(cos_).addcmul(x.roll(spec_.head_dim / 2, -1), sin_);
  }

  at::Tensor activate(const at::Tensor& x) const {
    using Activation = CausalLmSpec::Activation;
    if (spec_.activation == Activation::silu) return at::silu(x);
    if (spec_.activation == Activation::relu) return x.relu();
    return at::gelu(x, spec_.activation == Activation::gelu ? "none" : "tanh");
  }

  const CausalLmSpec& spec_;
  int64_t length_;
  at::Tensor cos_;
  at::Tensor sin_;
};

// The rows from token `skip` on, end to end, each filled up to `length`.
at::Tensor padded(const Batch& batch, int64_t length, int64_t skip, int64_t filler) {
  at::Tensor tensor = at::empty({std::ssize(batch.rows) * length}, at::kLong);
  auto* place = tensor.data_ptr<int64_t>();
  for (const std::vector<int64_t>& row : batch.rows) {
    std::fill(std::copy(row.begin() + skip, row.end(), place), place + length, filler);
    place += length;
  }
  return tensor;
}

}  // namespace

// Short rows are filled on the right, where the causal mask hides the filler from real tokens.
at::Tensor loss_of(const CausalLmSpec& spec, std::span<const at::Tensor> parameters,
                   const Batch& batch) {
  int64_t length = 0;
  for (const auto& row : batch.rows) length = std::max(length, std::ssize(row));
  const Decoder decoder(spec, length);
  ParameterReader reader(spec, parameters);

  const at::Tensor embedding = reader.take("embed_tokens.weight");
  at::Tensor x =
      at::embedding(embedding, padded(batch, length, 0, 0), spec.padding_token.value_or(-1));
  for (const int64_t window : spec.windows) x = decoder.run(Layer(reader), window, x);
  x = decoder.norm(x, reader.take("model.norm.weight"));
  const at::Tensor logits = at::linear(x, reader.take_if("lm_head.weight").value_or(embedding));
  return at::cross_entropy_loss(logits, padded(batch, length, 1, no_label), {}, at::Reduction::Mean,
                                no_label);
}

}  // namespace shardsim::models

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <cmath>

#include "scenarios/models/fused/fused.h"
#include "scenarios/models/layer.h"
#include "scenarios/models/losses.h"

namespace shardsim::models {
namespace {

constexpr int64_t no_label = -100;

// Hands out the modules in the order that the spec lists them.
class ModuleReader {
 public:
  ModuleReader(const CausalLmSpec& spec, const ForwardPass& pass)
      : modules_(spec.modules), pass_(pass) {}

  std::optional<Layer> take_if(std::string_view suffix) {
    if (!modules_[next_].path.ends_with(suffix)) return std::nullopt;
    return Layer(modules_[next_++], pass_.parameters, pass_.fuses);
  }
  Layer take(std::string_view suffix) { return take_if(suffix).value(); }

 private:
  std::span<const LmModule> modules_;
  const ForwardPass& pass_;
  size_t next_ = 0;
};

struct DecoderBlock {
  explicit DecoderBlock(ModuleReader& reader)
      : query(reader.take("q_proj")),
        key(reader.take("k_proj")),
        value(reader.take("v_proj")),
        output(reader.take("o_proj")),
        query_norm(reader.take_if("q_norm")),
        key_norm(reader.take_if("k_norm")),
        gate(reader.take("gate_proj")),
        up(reader.take("up_proj")),
        down(reader.take("down_proj")),
        attention_norm(reader.take("input_layernorm")),
        mlp_norm(reader.take("post_attention_layernorm")) {}

  Layer query, key, value, output;
  std::optional<Layer> query_norm, key_norm;
  Layer gate, up, down;
  Layer attention_norm, mlp_norm;
};

// One forward pass. Hidden states are [rows * length, hidden].
class Decoder {
 public:
  Decoder(const CausalLmSpec& spec, const ForwardPass& pass, int64_t length, const at::Tensor& like)
      : spec_(spec),
        batch_(pass.batch),
        length_(length),
        fuses_(pass.fuses),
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
    cos_ = cos_.to(like.device(), like.scalar_type());
    sin_ = sin_.to(like.device(), like.scalar_type());
  }

  // Of each hidden state, or of each head in it.
  at::Tensor norm(const at::Tensor& x, const Layer& layer) const {
    const int64_t width = layer.weight().numel();
    if (fuses_ && width <= fused::max_norm_width) {
      return fused::rms_norm(x, layer.weight(), spec_.norm_epsilon);
    }
    return at::rms_norm(x.view({-1, width}), {width}, layer.weight(), spec_.norm_epsilon)
        .view_as(x);
  }

  at::Tensor run(const DecoderBlock& block, int64_t window, const at::Tensor& x) const {
    const at::Tensor attended = x.add(attend(block, window, norm(x, block.attention_norm)));
    const at::Tensor normed = norm(attended, block.mlp_norm);
    const at::Tensor gate = activate(block.gate.linear(normed, batch_));
    return attended.add(block.down.linear(gate.mul(block.up.linear(normed, batch_)), batch_));
  }

 private:
  at::Tensor attend(const DecoderBlock& block, int64_t window, const at::Tensor& x) const {
    at::Tensor query = block.query.linear(x, batch_);
    if (block.query_norm) query = norm(query, *block.query_norm);
    at::Tensor key = block.key.linear(x, batch_);
    if (block.key_norm) key = norm(key, *block.key_norm);
    const at::Tensor value = block.value.linear(x, batch_);
    return block.output.linear(attention(query, key, value, window), batch_);
  }

  at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                       int64_t window) const {
    if (fuses_ && query.numel() * length_ <= fused::max_attention_products) {
      return fused::attention(query, key, value, cos_, sin_, window);
    }
    std::optional<at::Tensor> mask;
    if (window > 0 && window < length_) {
      mask = at::ones({length_, length_}, query.options().dtype(at::kBool)).tril().triu(1 - window);
    }
    const at::Tensor mixed = at::scaled_dot_product_attention(
        rotate(split_heads(query)), rotate(split_heads(key)), split_heads(value), mask,
        /*dropout_p=*/0, /*is_causal=*/!mask, /*scale=*/std::nullopt,
        /*enable_gqa=*/spec_.key_value_heads != spec_.heads);
    return mixed.transpose(1, 2).reshape({query.size(0), -1});
  }

  // To [rows, heads, length, head_dim].
  at::Tensor split_heads(const at::Tensor& x) const {
    return x.view({x.size(0) / length_, length_, -1, spec_.head_dim}).transpose(1, 2);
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
  const Batch& batch_;
  int64_t length_;
  bool fuses_;
  at::Tensor cos_;
  at::Tensor sin_;
};

// The rows from token `skip` on, end to end, each filled up to `length`.
at::Tensor padded(const ForwardPass& pass, int64_t length, int64_t skip, int64_t filler) {
  const Batch& batch = pass.batch;
  at::Tensor tensor = at::empty({std::ssize(batch.rows) * length}, at::kLong);
  auto* place = tensor.data_ptr<int64_t>();
  for (const std::vector<int64_t>& row : batch.rows) {
    std::fill(std::copy(row.begin() + skip, row.end(), place), place + length, filler);
    place += length;
  }
  return moved_to(pass.device, tensor);
}

}  // namespace

// Short rows are filled on the right, where the causal mask hides the filler from real tokens.
at::Tensor loss_of(const CausalLmSpec& spec, const ForwardPass& pass) {
  const Batch& batch = pass.batch;
  int64_t length = 0;
  for (const auto& row : batch.rows) length = std::max(length, std::ssize(row));
  ModuleReader reader(spec, pass);

  at::Tensor x = reader.take(embedding_path)
                     .embed(padded(pass, length, 0, 0), spec.padding_token.value_or(-1));
  const Decoder decoder(spec, pass, length, x);
  for (const int64_t window : spec.windows) {
    x = pass.through([=, block = DecoderBlock(reader)](
                         const at::Tensor& in) { return decoder.run(block, window, in); },
                     x);
  }
  x = decoder.norm(x, reader.take("model.norm"));
  const at::Tensor logits = reader.take(head_path).linear(x, batch).to(at::kFloat);
  return at::cross_entropy_loss(logits, padded(pass, length, 1, no_label), {}, at::Reduction::Mean,
                                no_label);
}

}  // namespace shardsim::models

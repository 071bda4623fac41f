#include "scenarios/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardsim::models {
namespace {

using formats::Value;

double positive_or(const Value& map, std::string_view key, double fallback) {
  const Value* value = map.find(key);
  return value != nullptr ? value->positive_number() : fallback;
}

// Every kind of scaling slows each frequency by `factor`, wholly (1), in part, or not at all (0).
template <typename Share>
void slow_down(Rope& rope, double factor, const Share& share_of) {
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double frequency = rope.frequencies[i];
    const double share = std::clamp(share_of(static_cast<double>(i), frequency), 0.0, 1.0);
    rope.frequencies[i] = static_cast<float>(frequency * (1 - share + share / factor));
  }
}

void scale_like_llama3(Rope& rope, const Value& scaling) {
  const double context = scaling.at("original_max_position_embeddings").positive_number();
  const double low = scaling.at("low_freq_factor").positive_number();
  const double high = scaling.at("high_freq_factor").number(low);
  slow_down(rope, scaling.at("factor").number(1), [&](double /*index*/, double frequency) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    return turns >= high ? 0 : (high - turns) / (high - low);
  });
}

void scale_like_yarn(Rope& rope, const Value& scaling, const Value& config, double theta) {
  for (const std::string_view key : {"mscale", "mscale_all_dim", "truncate"}) {
    if (const Value* value = scaling.find(key)) value->fail_unsupported();
  }
  const Value* original = scaling.find("original_max_position_embeddings");
  const double context =
      (original != nullptr ? *original : config.at("max_position_embeddings")).positive_number();
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto index_with = [&](double turns) {
    return pairs * std::log(context / (2 * std::numbers::pi * turns)) / std::log(theta);
  };
  const double first = std::max(std::floor(index_with(positive_or(scaling, "beta_fast", 32))), 0.0);
  const double last =
      std::min(std::ceil(index_with(positive_or(scaling, "beta_slow", 1))), 2 * pairs - 1);
  const double factor = scaling.at("factor").number(1);
  slow_down(rope, factor, [&](double index, double /*frequency*/) {
    return (index - first) / (last == first ? 1e-3 : last - first);
  });
  rope.amplitude = positive_or(scaling, "attention_factor", 1 + 0.1 * std::log(factor));
}

}  // namespace

Rope parse_rope(const Value& config, int64_t head_dim) {
  const Value* scaling = config.find("rope_parameters");
  if (scaling == nullptr) scaling = config.find("rope_scaling");
  double theta = positive_or(config, "rope_theta", 10'000);
  if (scaling != nullptr) theta = positive_or(*scaling, "rope_theta", theta);
  for (const Value* map : {&config, scaling}) {
    if (map != nullptr && positive_or(*map, "partial_rotary_factor", 1) != 1) {
      map->at("partial_rotary_factor").fail_unsupported();
    }
  }

  Rope rope;
  for (int64_t i = 0; i < head_dim; i += 2) {
    const double exponent = static_cast<double>(i) / static_cast<double>(head_dim);
    rope.frequencies.push_back(static_cast<float>(std::pow(theta, -exponent)));
  }
  if (scaling == nullptr) return rope;

  const Value* type = scaling->find("rope_type");
  if (type == nullptr) type = scaling->find("type");
  if (type == nullptr && scaling->find("factor") == nullptr) return rope;
  if (type == nullptr) type = &scaling->at("rope_type");
  type->one_of({"default", "linear", "llama3", "yarn"});
  if (type->is("linear")) {
    slow_down(rope, scaling->at("factor").number(1), [](double, double) { return 1.0; });
  }
  if (type->is("llama3")) scale_like_llama3(rope, *scaling);
  if (type->is("yarn")) scale_like_yarn(rope, *scaling, config, theta);
  return rope;
}

}  // namespace shardsim::models

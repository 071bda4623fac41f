#include "harness/checks/quantized_blocks.h"

#include <cmath>

#include "harness/reference/rounding.h"

namespace shardsim::harness {
namespace {

// Elements of one parameter that lie in one block.
struct BlockPart {
  size_t parameter = 0;  // Its place in the message.
  int64_t end = 0;
  int64_t block = 0;
  float largest = 0;
};

// Of the message that one member of the group sends, without its padding.
std::vector<BlockPart> parts_of(const QuantizedMessage& message, int64_t member,
                                std::span<const std::span<const float>> weights) {
  std::vector<BlockPart> parts;
  int64_t offset = 0;
  for (size_t p = 0; p < weights.size(); offset += message.shard_numels[p++]) {
    const int64_t first = member * message.shard_numels[p];
    const int64_t end = std::min(first + message.shard_numels[p], std::ssize(weights[p]));
    for (int64_t i = first; i < end; ++i) {
      const int64_t block = (offset + i - first) / message.block_numel;
      if (i == first || parts.back().block != block) parts.push_back({p, i, block});
      parts.back().end = i + 1;
      parts.back().largest = std::max(parts.back().largest, std::abs(weights[p][i]));
    }
  }
  return parts;
}

}  // namespace

void QuantizedBlocks::record(const Job& job, int rank, const QuantizedMessage& message,
                             const models::Weights& current) {
  const models::Positions position_of(job.parameters());
  std::vector<std::span<const float>> weights;
  for (const std::string& name : message.parameters) {
    const int position = position_of(name);
    weights.push_back(position < 0 ? std::span<const float>() : current[position]);
  }
  std::vector<Maxima> maxima(weights.size());
  const int members = message.of_secondary_shards ? job.config.zero.hpz : job.dp();
  for (int member = 0; member < members; ++member) {
    const std::vector<BlockPart> parts = parts_of(message, member, weights);
    std::map<int64_t, float> by_block;
    for (const BlockPart& it : parts) by_block[it.block] = std::max(by_block[it.block], it.largest);
    for (const BlockPart& it : parts) maxima[it.parameter][it.end] = by_block[it.block];
  }
  const std::scoped_lock lock(mutex_);
  for (size_t p = 0; p < maxima.size(); ++p) {
    Passes& passes = passes_[{rank, message.parameters[p]}];
    passes.secondary.clear();
    (message.of_secondary_shards ? passes.secondary : passes.primary) = std::move(maxima[p]);
  }
}

// A pass moves a value by up to one of its block's 128 steps, between two roundings to fp16, and
// then rounds it to its own type.
std::vector<double> QuantizedBlocks::bounds(int rank, const models::ParameterSpec& parameter,
                                            ConstElements expected) const {
  const std::scoped_lock lock(mutex_);
  const auto found = passes_.find({rank, parameter.name});
  if (found == passes_.end()) return {};
  const Narrowing half(DType::f16);
  const double share = std::expm1(1.0 / 128 + 2 * half.unit + Narrowing(parameter.dtype).unit);
  std::vector<double> bounds(expected.numel);
  for (const Maxima* pass : {&found->second.primary, &found->second.secondary}) {
    int64_t i = 0;
    for (const auto& [end, largest] : *pass) {
      for (; i < std::min(end, expected.numel); ++i) {
        const double own = std::abs(expected.get(i)) + bounds[i];
        bounds[i] += share * std::max<double>(largest, own) + 2 * half.underflow;
      }
    }
  }
  return bounds;
}

}  // namespace shardsim::harness

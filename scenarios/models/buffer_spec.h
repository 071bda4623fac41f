// A module's buffers. Like a norm's running statistics, they change in each step, and differently
// on each rank. They take no part in the loss.
#pragma once

#include <string>
#include <vector>

#include "support/formats/value.h"
#include "support/shape.h"

namespace shardsim::models {

struct BufferSpec {
  enum class Type { fp32, bf16, fp64, int64, boolean };

  std::string name;
  Shape shape;
  Type type = Type::fp32;
};

// One rank's, by buffer.
using BufferBytes = std::vector<std::vector<uint8_t>>;

std::vector<BufferSpec> parse_buffers(const formats::Value& list);

// Before an engine has given rank 0's to all.
BufferBytes initial_buffers(std::span<const BufferSpec> specs, int rank);
// What a step makes of them.
BufferBytes updated_buffers(std::span<const BufferSpec> specs, BufferBytes bytes, int rank,
                            int64_t step);

}  // namespace shardsim::models

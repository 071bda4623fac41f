#include "scenarios/models/buffer_spec.h"

#include <algorithm>
#include <array>

#include "support/random.h"

namespace shardsim::models {
namespace {

constexpr std::array<int64_t, 5> element_bytes_by_type{4, 2, 8, 8, 1};
// Each rank shows its own after each step.
constexpr int64_t max_numel = 1 << 16;

BufferSpec parse_buffer(const formats::Value& item) {
  item.allow_only({"name", "shape", "dtype"});
  BufferSpec spec{.name = item.at("name").text()};
  if (spec.name.empty() || spec.name.find('.') != std::string::npos)
    item.fail("a name must not be empty, or hold a dot");
  for (const formats::Value& extent : item.at("shape").items())
    spec.shape.push_back(extent.integer(0, max_numel));
  if (checked_numel(spec.shape).value_or(max_numel + 1) > max_numel)
    item.at("shape").fail("a buffer may have 65,536 elements at most");
  if (const formats::Value* dtype = item.find("dtype")) {
    spec.type =
        static_cast<BufferSpec::Type>(dtype->one_of({"fp32", "bf16", "fp64", "int64", "bool"}));
  }
  return spec;
}

}  // namespace

std::vector<BufferSpec> parse_buffers(const formats::Value& list) {
  std::vector<BufferSpec> specs;
  for (const formats::Value& item : list.items()) {
    const BufferSpec& spec = specs.emplace_back(parse_buffer(item));
    if (std::ranges::count(specs, spec.name, &BufferSpec::name) > 1)
      item.fail("the name '" + spec.name + "' is taken");
  }
  return specs;
}

BufferBytes initial_buffers(std::span<const BufferSpec> specs, int rank) {
  BufferBytes zeros;
  for (const BufferSpec& spec : specs)
    zeros.emplace_back(numel_of(spec.shape) *
                       element_bytes_by_type[static_cast<size_t>(spec.type)]);
  return updated_buffers(specs, std::move(zeros), rank, -1);
}

BufferBytes updated_buffers(std::span<const BufferSpec> specs, BufferBytes bytes, int rank,
                            int64_t step) {
  for (size_t i = 0; i < specs.size(); ++i) {
    Random random = Random(rank).fork(step).fork(specs[i].name);
    const int64_t values = specs[i].type == BufferSpec::Type::boolean ? 2 : 256;
    for (uint8_t& byte : bytes[i]) byte ^= static_cast<uint8_t>(random.below(values));
  }
  return bytes;
}

}  // namespace shardsim::models

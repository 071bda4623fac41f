#include "harness/targets/engine/on_device.h"

namespace shardsim::harness {

void* CountedMemory::allocate(int64_t size_bytes, MemoryKind kind) {
  void* block = device_.memory().allocate(size_bytes, kind);
  blocks_[block] = {size_bytes, kind};
  usage_[kind] += size_bytes;
  usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.total_bytes());
  device_.transfer(std::vector(size_bytes, std::byte{0xff}), block);
  return block;
}

void CountedMemory::free(void* block) noexcept {
  const auto [size_bytes, kind] = blocks_.extract(block).mapped();
  usage_[kind] -= size_bytes;
  device_.memory().free(block);
}

void Downloader::on_use(const ParameterUse& use) {
  const OnHost values(&device_, use.values);
  ParameterUse readable = use;
  readable.values = values.elements();
  observer_.on_use(readable);
}

void Downloader::on_shard(const ShardView& shard) {
  const auto download = [&](std::span<const float> moment) {
    std::vector<float> copy(moment.size());
    transfer(&device_, std::as_bytes(moment), copy.data());
    return copy;
  };
  const OnHost weight(&device_, shard.weight);
  const OnHost gradient(&device_, shard.gradient);
  const std::vector<float> first_moment = download(shard.first_moment);
  const std::vector<float> second_moment = download(shard.second_moment);
  ShardView readable = shard;
  readable.weight = weight.elements();
  readable.gradient = gradient.elements();
  readable.first_moment = first_moment;
  readable.second_moment = second_moment;
  observer_.on_shard(readable);
}

}  // namespace shardsim::harness

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace shardsim {

enum class MemoryKind { shard, secondary_shard, gradient, optimizer, gathered, communication };

inline constexpr auto memory_kind_names = std::to_array<std::string_view>(
    {"primary shards", "secondary shards", "gradient shards", "optimizer state",
     "gathered parameters", "communication buffers"});

// One rank's memory, used by one thread.
class Memory {
 public:
  // As LibTorch aligns, because BLAS routines round differently at other alignments.
  static constexpr int64_t alignment_bytes = 64;

  virtual ~Memory() = default;

  // Uninitialised. The size is above 0. Throws std::bad_alloc.
  virtual void* allocate(int64_t size_bytes, MemoryKind kind) = 0;
  virtual void free(void* block) noexcept = 0;
};

// Owns an uninitialised array in a Memory, which must outlive it. It may be empty.
template <typename Element>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Memory& memory, int64_t numel, MemoryKind kind) : memory_(&memory) {
    if (numel == 0) return;
    void* block = memory.allocate(numel * int64_t{sizeof(Element)}, kind);
    elements_ = {static_cast<Element*>(block), static_cast<size_t>(numel)};
  }
  Buffer(Buffer&& other) noexcept
      : memory_(other.memory_), elements_(std::exchange(other.elements_, {})) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(elements_, other.elements_);
    return *this;
  }
  ~Buffer() {
    if (memory_ != nullptr && !empty()) memory_->free(data());
  }

  bool empty() const { return elements_.empty(); }
  int64_t numel() const { return std::ssize(elements_); }
  Element* data() const { return elements_.data(); }
  std::span<Element> span() const { return elements_; }

 private:
  Memory* memory_ = nullptr;
  std::span<Element> elements_;
};

}  // namespace shardsim

#pragma once

#include "engine/platform/memory.h"
#include "support/elements.h"

namespace shardsim::engine {

// A Buffer whose element type is known only at run time. Uninitialised; it may be empty.
class Array {
 public:
  Array() = default;
  Array(Memory& memory, int64_t numel, DType dtype, MemoryKind kind)
      : bytes_(memory, numel * element_bytes(dtype), kind), dtype_(dtype) {}

  bool empty() const { return bytes_.empty(); }
  int64_t numel() const { return bytes_.numel() / element_bytes(dtype_); }
  DType dtype() const { return dtype_; }
  void* data() const { return bytes_.data(); }
  Elements elements() const { return {data(), numel(), dtype_}; }
  // Of an fp32 array.
  std::span<float> floats() const {
    return {static_cast<float*>(data()), static_cast<size_t>(numel())};
  }

 private:
  Buffer<std::byte> bytes_;
  DType dtype_ = DType::f32;
};

}  // namespace shardsim::engine

#pragma once

#include <new>

#include "engine/platform/memory.h"

namespace shardsim {

class HeapMemory final : public Memory {
 public:
  void* allocate(int64_t size_bytes, MemoryKind /*kind*/) override {
    return operator new(size_bytes, alignment);
  }
  void free(void* block) noexcept override { operator delete(block, alignment); }

 private:
  static constexpr std::align_val_t alignment{alignment_bytes};
};

}  // namespace shardsim

#include "kernels/cuda/emulation/heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "kernels/cuda/emulation/races.h"
#include "kernels/cuda/emulation/streams.h"

// Null unless the program has AddressSanitizer.
extern "C" [[gnu::weak]] void __asan_init();  // NOLINT(readability-identifier-naming)

namespace shardsim::emulation {
namespace {

constexpr size_t alignment_bytes = 256;
constexpr size_t arena_bytes = size_t{64} << 30;
// So that a test can use the two ends of a huge block, and pay for no more.
constexpr size_t max_poisoned_bytes = size_t{64} << 20;

struct Heap {
  // Never destroyed: a lazy stream may not have got to its last frees.
  static Heap& instance() {
    static Heap& heap = *new Heap;
    return heap;
  }

  void protect(int access) const {
    if (used_bytes > 0) mprotect(arena, used_bytes, access);
  }

  const bool is_sanitized = __asan_init != nullptr;
  std::byte* const arena = static_cast<std::byte*>(
      mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used_bytes = 0;
  int accesses = 0;
  std::map<const std::byte*, size_t> live;
  std::map<size_t, std::vector<void*>> spare;  // By capacity.
};

size_t capacity_for(size_t size_bytes) {
  return std::bit_ceil(std::max(size_bytes, alignment_bytes));
}

void poison(void* block, size_t size_bytes) {
  if (size_bytes <= max_poisoned_bytes) std::memset(block, 0xff, size_bytes);
}

}  // namespace

void* allocate(size_t size_bytes) {
  Heap& heap = Heap::instance();
  const size_t capacity = capacity_for(size_bytes);
  void* block = nullptr;
  if (capacity > arena_bytes) return nullptr;
  if (heap.is_sanitized) {
    if (posix_memalign(&block, alignment_bytes, size_bytes) != 0) return nullptr;
    poison(block, size_bytes);
  } else if (std::vector<void*>& spare = heap.spare[capacity]; !spare.empty()) {
    block = spare.back();
    spare.pop_back();
  } else {
    if (capacity > arena_bytes - heap.used_bytes) return nullptr;
    block = heap.arena + heap.used_bytes;
    heap.used_bytes += capacity;
    const DeviceAccess access;
    poison(block, capacity);
  }
  forget_uses_of(block, size_bytes);
  heap.live[static_cast<std::byte*>(block)] = size_bytes;
  return block;
}

void release(void* block) {
  Heap& heap = Heap::instance();
  const auto found = heap.live.find(static_cast<std::byte*>(block));
  if (found == heap.live.end()) violation("a block was freed twice, or was never allocated");
  note_use(block, found->second, /*writes=*/true);
  const auto freed = heap.live.extract(found);
  if (heap.is_sanitized) return std::free(block);
  poison(block, freed.mapped());
  heap.spare[capacity_for(freed.mapped())].push_back(block);
}

bool is_on_device(const void* data, size_t size_bytes) {
  const auto& live = Heap::instance().live;
  const auto* begin = static_cast<const std::byte*>(data);
  const auto after = live.upper_bound(begin);
  if (after == live.begin()) return false;
  const auto& [block, block_bytes] = *std::prev(after);
  return std::less_equal()(begin + size_bytes, block + block_bytes);
}

DeviceAccess::DeviceAccess() {
  if (Heap::instance().accesses++ == 0) Heap::instance().protect(PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  if (--Heap::instance().accesses == 0) Heap::instance().protect(PROT_NONE);
}

}  // namespace shardsim::emulation

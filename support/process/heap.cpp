#include "support/process/heap.h"

#include <jemalloc/jemalloc.h>

#include "support/text.h"

namespace shardsim {

// The sanitizers bring an allocator of their own.
void release_free_memory() {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  mallctl(concat("arena.", MALLCTL_ARENAS_ALL, ".purge").c_str(), nullptr, nullptr, nullptr, 0);
#endif
}

}  // namespace shardsim

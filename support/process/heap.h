// A program that links this gets jemalloc as its allocator, since a tiny model's step is mostly
// small allocations.
#pragma once

namespace shardsim {

// Gives the system what is free. An allocator keeps that for the threads that freed it.
void release_free_memory();

}  // namespace shardsim

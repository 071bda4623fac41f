// For tests only: the memory of the double's device.
//
// Under AddressSanitizer each block is an allocation of its exact size. Otherwise the blocks are
// unmapped except while a stream runs, so the host crashes if it touches one. Fresh and freed
// blocks hold NaN. Callers hold the double's lock.
#pragma once

#include <cstddef>

namespace shardsim::emulation {

void* allocate(size_t size_bytes);
// Needs DeviceAccess.
void release(void* block);

// Whether the bytes lie within one live block.
bool is_on_device(const void* data, size_t size_bytes);

// May be nested.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

}  // namespace shardsim::emulation

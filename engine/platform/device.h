#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "engine/platform/memory.h"
#include "support/elements.h"

namespace shardsim {

namespace kernels {
class Kernels;
}

// An accelerator, whose memory the host cannot read. Its kernels and transfers run in the order of
// their calls, and in order with LibTorch's operators. Thread-safe, so ranks may share one.
class Device {
 public:
  virtual ~Device() = default;

  // As LibTorch knows it, such as "cuda:0".
  virtual std::string name() const = 0;
  virtual const kernels::Kernels& kernels() const = 0;
  // A block that is freed stays valid for the work that was enqueued before.
  virtual Memory& memory() = 0;
  // Either side may be the host's memory. Returns when the bytes have arrived.
  virtual void transfer(std::span<const std::byte> from, void* to) = 0;
};

// Without a device, all memory is the host's.
void transfer(Device* device, std::span<const std::byte> from, void* to);

// Elements that the host can read: a copy if they are on a device, and otherwise themselves.
class OnHost {
 public:
  OnHost(Device* device, ConstElements elements);
  OnHost(const OnHost&) = delete;
  OnHost& operator=(const OnHost&) = delete;

  ConstElements elements() const { return elements_; }

 private:
  std::vector<std::byte> copy_;
  ConstElements elements_;
};

}  // namespace shardsim

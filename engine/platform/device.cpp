#include "engine/platform/device.h"

#include <algorithm>

namespace shardsim {

void transfer(Device* device, std::span<const std::byte> from, void* to) {
  if (device == nullptr) {
    std::ranges::copy(from, static_cast<std::byte*>(to));
  } else if (!from.empty()) {
    device->transfer(from, to);
  }
}

OnHost::OnHost(Device* device, ConstElements elements) : elements_(elements) {
  if (device == nullptr) return;
  copy_.resize(elements.bytes().size());
  transfer(device, elements.bytes(), copy_.data());
  elements_.data = copy_.data();
}

}  // namespace shardsim

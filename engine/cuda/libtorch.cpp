#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>

#include "engine/cuda/cuda_device.h"

namespace shardsim::cuda {

std::string prepare_libtorch(int gpu) {
  if (!at::hasCUDA()) {
    throw Error("no GPU can be used: this LibTorch has no CUDA, or cannot start it");
  }
  return "cuda:" + std::to_string(gpu);
}

void empty_libtorch_cache() {
  at::accelerator::emptyCache();
}

}  // namespace shardsim::cuda

#include "scenarios/models/determinism.h"

#include <ATen/Context.h>

#include <cstdlib>

namespace shardsim::models {

void compute_deterministically() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the only thread.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // The fused kernels each take only some types, masks and sizes of head.
  at::globalContext().setSDPUseFlash(false);
  at::globalContext().setSDPUseMemEfficient(false);
  at::globalContext().setSDPUseCuDNN(false);
}

}  // namespace shardsim::models

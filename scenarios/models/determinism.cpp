#include "scenarios/models/determinism.h"

#include <ATen/Context.h>

#include <cstdlib>

namespace shardsim::models {

void compute_deterministically() {
  // Each rank's thread gets its own workspaces. Of the two sizes with which cuBLAS promises the
  // same bits, this is 128 KiB and the other 32 MiB.

  // NOLINTBEGIN(concurrency-mt-unsafe): the only thread.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8", 0);
  setenv("CUBLASLT_WORKSPACE_SIZE", "128", 0);
  // NOLINTEND(concurrency-mt-unsafe)
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // The fused kernels each take only some types, masks and sizes of head.
  at::globalContext().setSDPUseFlash(false);
  at::globalContext().setSDPUseMemEfficient(false);
  at::globalContext().setSDPUseCuDNN(false);
}

}  // namespace shardsim::models

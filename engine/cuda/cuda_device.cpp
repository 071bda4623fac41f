#include "engine/cuda/cuda_device.h"

#include "support/text.h"

namespace shardsim::cuda {

int gpu_for(int rank_on_host, int ranks_on_host, bool exclusive) {
  const auto [count, why_none] = count_gpus();
  if (count == 0) throw Error(why_none);
  if (exclusive && ranks_on_host > count) {
    throw Error(concat("NCCL takes one rank a GPU, and a host has ",
                       count_of(ranks_on_host, "rank"), " and ", count_of(count, "GPU"),
                       "; ranks can share one over MPI"));
  }
  return rank_on_host % count;
}

}  // namespace shardsim::cuda

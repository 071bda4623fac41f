// The kernels' tests, or with `--benchmark [ELEMENTS]` their benchmark. It exits with 3 if a test
// was skipped or there is no GPU, so that doing nothing is never taken for a pass.
#include <gtest/gtest.h>

#include <iostream>

#include "kernels/cuda/bandwidth_bench.h"
#include "kernels/cuda/queue.h"

int main(int argc, char** argv) try {
  constexpr int inconclusive = 3;
  constexpr int64_t default_numel = int64_t{1} << 28;  // Far more than any cache holds.
  if (argc > 1 && argv[1] == std::string_view("--benchmark")) {
    const std::string why_none = shardsim::cuda::count_gpus().why_none;
    if (!why_none.empty()) {
      std::cerr << why_none << "\n";
      return inconclusive;
    }
    shardsim::cuda::measure_bandwidths(argc > 2 ? std::stoll(argv[2]) : default_numel, std::cout);
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  if (RUN_ALL_TESTS() != 0) return 1;
  return testing::UnitTest::GetInstance()->skipped_test_count() > 0 ? inconclusive : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

// Each kernel beside its scalar version, on tensors that fit in the cache.
#include <benchmark/benchmark.h>

#include <array>
#include <chrono>
#include <vector>

#include "kernels/kernels.h"

namespace shardsim::kernels {
namespace {

constexpr int64_t rows = 8;
constexpr int64_t width = 4096;

struct Tensors {
  using Floats = std::vector<float>;
  Floats a = Floats(rows * width, 0.5F);
  Floats b = a;
  Floats c = a;
  Floats d = a;
};

void kernel(benchmark::State& state, void (*call)(const Kernels&, Tensors&)) {
  using Clock = std::chrono::steady_clock;
  Tensors tensors;
  const auto seconds = [&](const Kernels& kernels) {
    const auto start = Clock::now();
    call(kernels, tensors);
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  double scalar_seconds = 0;
  double vector_seconds = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    scalar_seconds += seconds(scalar());
    vector_seconds += seconds(cpu());
  }
  state.counters["speedup"] = scalar_seconds / vector_seconds;
}

BENCHMARK_CAPTURE(kernel, pack, [](const Kernels& kernels, Tensors& t) {
  kernels.pack({{{t.a, 0, width}}}, {t.b.data(), rows, width}, 0.5F);
});
BENCHMARK_CAPTURE(kernel, unpack, [](const Kernels& kernels, Tensors& t) {
  kernels.unpack({t.b.data(), rows, width}, {{{t.a, 0, width}}});
});
BENCHMARK_CAPTURE(kernel, sum, [](const Kernels& kernels, Tensors& t) {
  const std::array<const float*, 3> terms{t.a.data(), t.b.data(), t.c.data()};
  kernels.sum({{{terms, t.d}}});
});
BENCHMARK_CAPTURE(kernel, sum_of_squares, [](const Kernels& kernels, Tensors& t) {
  double total = 0;
  kernels.sum_of_squares({{std::span(t.a)}}, &total);
});
BENCHMARK_CAPTURE(kernel, adam, [](const Kernels& kernels, Tensors& t) {
  kernels.adam({{{t.a, t.b.data(), t.c.data(), t.d.data(), 1e-3F, 1}}}, {});
});
BENCHMARK_CAPTURE(kernel, sgd, [](const Kernels& kernels, Tensors& t) {
  kernels.sgd({{{t.a, t.b.data(), t.c.data()}}}, {.learning_rate = 1e-3F, .momentum = 0.9F});
});

}  // namespace
}  // namespace shardsim::kernels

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

  // The first bytes of b, as a wire of encoded shards.
  Elements encoded(const Quantizer& quantizer) {
    return {b.data(), rows * quantizer.encoded_bytes(width), DType::byte};
  }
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
  kernels.pack({{{t.a, 0, width}}}, {t.b, rows}, 0.5F);
});
BENCHMARK_CAPTURE(kernel, unpack, [](const Kernels& kernels, Tensors& t) {
  kernels.unpack({t.b, rows}, {{{t.a, 0, width}}});
});
BENCHMARK_CAPTURE(kernel, sum, [](const Kernels& kernels, Tensors& t) {
  const std::array<ConstElements, 3> terms{t.a, t.b, t.c};
  kernels.sum({{{terms, t.d}}});
});
BENCHMARK_CAPTURE(kernel, sum_of_squares, [](const Kernels& kernels, Tensors& t) {
  double total = 0;
  kernels.sum_of_squares(std::array{ConstElements(t.a)}, &total);
});
BENCHMARK_CAPTURE(kernel, to_bf16, [](const Kernels& kernels, Tensors& t) {
  kernels.copy({{{t.a, {t.b.data(), rows * width, DType::bf16}}}});
});

template <int bits>
void quantize(const Kernels& kernels, Tensors& t) {
  const Quantizer quantizer{bits, 256, 1 << (bits - 1)};
  kernels.quantize({{{t.a, 0, width}}}, {t.encoded(quantizer), rows}, 1, quantizer);
}

template <int bits>
void dequantize(const Kernels& kernels, Tensors& t) {
  const Quantizer quantizer{bits, 256, 1 << (bits - 1)};
  kernels.dequantize(std::array{Wire<ConstElements>{t.encoded(quantizer), rows}},
                     {{{t.a, 0, width}}}, quantizer);
}

BENCHMARK_CAPTURE(kernel, quantize_8, quantize<8>);
BENCHMARK_CAPTURE(kernel, quantize_4, quantize<4>);
BENCHMARK_CAPTURE(kernel, dequantize_8, dequantize<8>);
BENCHMARK_CAPTURE(kernel, dequantize_4, dequantize<4>);
BENCHMARK_CAPTURE(kernel, adam, [](const Kernels& kernels, Tensors& t) {
  kernels.adam({{{t.a, t.b, t.c.data(), t.d.data(), 1e-3F, 1}}}, {});
});
BENCHMARK_CAPTURE(kernel, sgd, [](const Kernels& kernels, Tensors& t) {
  kernels.sgd({{{t.a, t.b, t.c.data()}}}, {.learning_rate = 1e-3F, .momentum = 0.9F});
});

}  // namespace
}  // namespace shardsim::kernels

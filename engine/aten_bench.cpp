// AdamW and the quantizer beside the same in ATen, on one thread. The sizes are those of a shard
// that fits in the cache, and of one that does not.
#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/abs.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/bitwise_or.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <benchmark/benchmark.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstring>

#include "engine/quantized_wire.h"
#include "engine/tensor_elements.h"

namespace shardsim::kernels {
namespace {

// In turns, so that both meet the same machine.
template <typename Ours, typename Aten>
void compare(benchmark::State& state, const Ours& ours, const Aten& aten) {
  at::set_num_threads(1);
  const auto seconds = [](const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  ours();
  aten();
  double our_seconds = 0;
  double aten_seconds = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    our_seconds += seconds(ours);
    aten_seconds += seconds(aten);
  }
  state.counters["speedup"] = aten_seconds / our_seconds;
}

struct AdamState {
  explicit AdamState(const at::Tensor& initial) : weight(initial.clone()) {}

  at::Tensor weight;
  at::Tensor first = at::zeros(weight.sizes());
  at::Tensor second = at::zeros(weight.sizes());
  at::Tensor rounded = weight.to(at::kBFloat16);
  at::Tensor steps = at::zeros({});
};

void beside_aten_adamw(benchmark::State& state) {
  constexpr double rate = 1e-6;
  constexpr double beta1 = 0.9;
  constexpr double beta2 = 0.999;
  constexpr double decay = 0.01;
  constexpr double epsilon = 1e-8;
  const at::Tensor gradient = at::randn({state.range(0)});
  const AdamState ours(at::randn({state.range(0)}));
  const AdamState aten(ours.weight);
  int steps = 0;
  compare(
      state,
      [&] {
        ++steps;
        const AdamItem item{{ours.weight.data_ptr<float>(), static_cast<size_t>(gradient.numel())},
                            elements_of(gradient),
                            ours.first.data_ptr<float>(),
                            ours.second.data_ptr<float>(),
                            static_cast<float>(rate / (1 - std::pow(beta1, steps))),
                            static_cast<float>(std::sqrt(1 - std::pow(beta2, steps))),
                            elements_of(ours.rounded)};
        cpu().adam({&item, 1},
                   {1, 0, 1 - rate * decay, beta1, 1 - beta1, beta2, 1 - beta2, epsilon});
      },
      [&] {
        aten.steps.add_(1);
        at::_fused_adamw_({aten.weight}, {gradient}, {aten.first}, {aten.second}, {}, {aten.steps},
                          rate, beta1, beta2, decay, epsilon, /*amsgrad=*/false,
                          /*maximize=*/false);
        aten.rounded.copy_(aten.weight);
      });
  if (!at::allclose(ours.weight, aten.weight, 1e-3, 1e-4)) state.SkipWithError("the two differ");
}

// One shard, with a row for each block. ATen gets its outputs and scratch space in advance.
class Shard {
 public:
  Shard(int64_t numel, const Quantizer& quantizer)
      : quantizer_(quantizer),
        values_(at::randn({numel / quantizer.block_numel, quantizer.block_numel})),
        wire_(at::empty({quantizer.encoded_bytes(numel)}, at::kByte)) {}

  void quantize() const {
    cpu().quantize({{{elements_of(values_), 0, values_.numel()}}}, {wire()}, 1, quantizer_);
  }

  void dequantize() const {
    cpu().dequantize(std::array{Wire<ConstElements>{wire()}},
                     {{{elements_of(decoded_), 0, values_.numel()}}}, quantizer_);
  }

  void quantize_in_aten() {
    const int limit = 1 << (quantizer_.bits - 1);
    const at::Tensor scales =
        at::full_like(steps_, quantizer_.peak).div_(at::abs_out(scratch_, values_).amax(1, true));
    steps_ = scales.reciprocal();
    codes_.copy_(at::mul_out(scratch_, values_, scales).round_().clamp_(-limit, limit - 1));
    if (quantizer_.bits == 8) return;
    at::bitwise_or_out(pairs_, half(0).bitwise_left_shift(4), half(1).bitwise_and(15));
  }

  void dequantize_in_aten() {
    if (quantizer_.bits == 4) {
      half(0).copy_(pairs_.bitwise_right_shift(4));
      half(1).copy_(pairs_.bitwise_left_shift(4).bitwise_right_shift_(4));
    }
    scratch_.copy_(codes_).mul_(steps_);
  }

  void copy_decoded() const {
    std::memcpy(scratch_.data_ptr(), values_.data_ptr(), values_.nbytes());
  }

  bool round_trips_agree() {
    quantize();
    dequantize();
    quantize_in_aten();
    dequantize_in_aten();
    return decoded_.equal(scratch_);
  }

 private:
  Elements wire() const { return {wire_.data_ptr(), wire_.numel(), DType::byte}; }
  at::Tensor half(int which) const { return codes_.view({-1, 2}).select(1, which); }

  Quantizer quantizer_;
  at::Tensor values_;
  at::Tensor wire_;
  at::Tensor decoded_ = at::empty(values_.sizes());
  at::Tensor scratch_ = at::empty(values_.sizes());
  at::Tensor codes_ = at::empty(values_.sizes(), at::kChar);
  at::Tensor pairs_ = at::empty({values_.numel() / 2}, at::kChar);
  at::Tensor steps_ = at::empty({values_.size(0), 1});
};

void beside_aten_quantize(benchmark::State& state, const Quantizer& quantizer) {
  Shard shard(state.range(0), quantizer);
  if (!shard.round_trips_agree()) return state.SkipWithError("the two differ");
  compare(state, [&] { shard.quantize(); }, [&] { shard.quantize_in_aten(); });
}

void beside_aten_dequantize(benchmark::State& state, const Quantizer& quantizer) {
  Shard shard(state.range(0), quantizer);
  if (!shard.round_trips_agree()) return state.SkipWithError("the two differ");
  compare(state, [&] { shard.dequantize(); }, [&] { shard.dequantize_in_aten(); });
}

// A copy of as many bytes as are decoded.
void beside_memcpy_dequantize(benchmark::State& state, const Quantizer& quantizer) {
  const Shard shard(state.range(0), quantizer);
  shard.quantize();
  compare(state, [&] { shard.dequantize(); }, [&] { shard.copy_decoded(); });
}

void at_both_sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("numel")->Arg(1 << 15)->Arg(1 << 24)->Unit(benchmark::kMillisecond);
}

BENCHMARK(beside_aten_adamw)->Apply(at_both_sizes);
BENCHMARK_CAPTURE(beside_aten_quantize, qwz, engine::weight_quantizer)->Apply(at_both_sizes);
BENCHMARK_CAPTURE(beside_aten_quantize, qgz, engine::gradient_quantizer)->Apply(at_both_sizes);
BENCHMARK_CAPTURE(beside_aten_dequantize, qwz, engine::weight_quantizer)->Apply(at_both_sizes);
BENCHMARK_CAPTURE(beside_aten_dequantize, qgz, engine::gradient_quantizer)->Apply(at_both_sizes);
BENCHMARK_CAPTURE(beside_memcpy_dequantize, qwz, engine::weight_quantizer)->Apply(at_both_sizes);

}  // namespace
}  // namespace shardsim::kernels

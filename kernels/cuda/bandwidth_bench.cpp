// Timed with CUDA's events. Google Benchmark is not used, because it has no static library here and
// the program must run on a machine that has nothing but the driver.
#include "kernels/cuda/bandwidth_bench.h"

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>

#include "kernels/cuda/cuda_kernels.h"
#include "support/random.h"

namespace shardsim::cuda {
namespace {

using namespace kernels;

constexpr int64_t tensor_count = 64;
constexpr int64_t rows = 8;

// The median of several rounds. Within one the calls follow one another, as a step's do.
double seconds_of(const Queue& queue, const std::function<void()>& call) {
  constexpr int calls = 5;
  std::array<float, 5> milliseconds{};
  for (float& round : milliseconds) {
    call();
    const Event begin(queue.stream(), cudaEventDefault);
    for (int i = 0; i < calls; ++i) call();
    const Event end(queue.stream(), cudaEventDefault);
    queue.synchronise();
    check(cudaEventElapsedTime(&round, begin.get(), end.get()), "timing");
  }
  std::ranges::sort(milliseconds);
  return milliseconds[milliseconds.size() / 2] / 1e3 / calls;
}

// One array, as `tensor_count` tensors.
class Tensors {
 public:
  Tensors(const Queue& queue, int64_t numel, DType dtype)
      : bytes_(queue, numel * element_bytes(dtype)), all(bytes_.data(), numel, dtype) {
    // Positive noise, which also serves as a second moment.
    std::vector<float> noise(numel / tensor_count);
    Random random(0);
    for (float& value : noise) value = static_cast<float>(0.5 + random.uniform());
    const DeviceArray<float> source(queue, noise);
    for (int64_t i = 0; i < tensor_count; ++i) {
      CudaKernels(queue).copy({{{{source.data(), std::ssize(noise), DType::f32}, (*this)[i]}}});
    }
  }

  Elements operator[](int64_t i) const {
    return all.slice(i * (all.numel / tensor_count), all.numel / tensor_count);
  }
  std::span<float> floats(int64_t i) const {
    return {reinterpret_cast<float*>((*this)[i].data), static_cast<size_t>((*this)[i].numel)};
  }

 private:
  DeviceArray<std::byte> bytes_;

 public:
  const Elements all;
};

template <typename Make>
auto each_tensor(const Make& make) {
  std::vector<decltype(make(0))> items;
  items.reserve(tensor_count);
  for (int64_t i = 0; i < tensor_count; ++i) items.push_back(make(i));
  return items;
}

template <typename Tensor>
std::vector<WireItem<Tensor>> on_wire(const Tensors& tensors, int64_t columns) {
  return each_tensor([&](int64_t i) {
    return WireItem<Tensor>{tensors[i], i * columns, tensors[i].numel / rows};
  });
}

class Bench {
 public:
  explicit Bench(int64_t numel) : numel_(numel) {
    copy_speed_ = speed_of(8, [&] { queue_.enqueue_copy(master_.all.bytes(), first_.all.data); });
  }

  nlohmann::ordered_json run() && {
    measure_moves();
    measure_codes({8, 256, 128});
    measure_codes({4, 256, 7});
    measure_updates();
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0), "describing the GPU");
    return {{"gpu", static_cast<const char*>(properties.name)},
            {"cuda_runtime", CUDART_VERSION},
            {"elements", numel_},
            {"copy_bytes_per_second", copy_speed_},
            {"share_of_copy", shares_}};
  }

 private:
  // The bytes are those that the kernel must read and write, for each element.
  double speed_of(double bytes, const std::function<void()>& call) const {
    return bytes * static_cast<double>(numel_) / seconds_of(queue_, call);
  }
  void measure(const std::string& name, double bytes, const std::function<void()>& call) {
    shares_[name] = speed_of(bytes, call) / copy_speed_;
  }

  void measure_moves() {
    const auto copies = each_tensor([&](int64_t i) { return CopyItem{master_[i], first_[i]}; });
    measure("copy", 8, [&] { kernels_.copy(copies); });
    const auto casts = each_tensor([&](int64_t i) { return CopyItem{master_[i], weight_[i]}; });
    measure("copy to bf16", 6, [&] { kernels_.copy(casts); });
    const auto packed = on_wire<ConstElements>(gradient_, shard_numel());
    measure("pack", 4, [&] { kernels_.pack(packed, {wire_.all, rows}, 0.5F); });
    const auto unpacked = on_wire<Elements>(weight_, shard_numel());
    measure("unpack", 4, [&] { kernels_.unpack({wire_.all, rows}, unpacked); });
    const auto terms = each_tensor(
        [&](int64_t i) { return std::array<ConstElements, 2>{gradient_[i], first_[i]}; });
    const auto sums = each_tensor([&](int64_t i) { return SumItem{terms[i], first_[i]}; });
    measure("sum", 10, [&] { kernels_.sum(sums); });
    const auto squared = each_tensor([&](int64_t i) { return ConstElements(master_[i]); });
    const DeviceArray<double> total(queue_, 1);
    measure("sum of squares", 4, [&] { kernels_.sum_of_squares(squared, total.data()); });
  }

  void measure_codes(const Quantizer& quantizer) {
    const int64_t columns = quantizer.encoded_bytes(shard_numel());
    const Elements cells(wire_.all.data, rows * tensor_count * columns, DType::byte);
    const double bytes = 2 + static_cast<double>(cells.numel) / static_cast<double>(numel_);
    const std::string bits = std::to_string(quantizer.bits) + " bits";
    const auto encoded = on_wire<ConstElements>(gradient_, columns);
    measure("quantize to " + bits, bytes,
            [&] { kernels_.quantize(encoded, {cells, rows}, 1, quantizer); });
    const auto decoded = on_wire<Elements>(weight_, columns);
    const std::array terms{Wire<ConstElements>{cells, rows}};
    measure("dequantize from " + bits, bytes,
            [&] { kernels_.dequantize(terms, decoded, quantizer); });
  }

  void measure_updates() {
    const AdamScalars adamw{1, 0, 0.9999F, 0.9F, 0.1F, 0.999F, 0.001F, 1e-8F};
    const auto adam_items = [&](const Tensors& gradient, bool rounds) {
      return each_tensor([&](int64_t i) {
        return AdamItem{master_.floats(i),
                        gradient[i],
                        first_.floats(i).data(),
                        second_.floats(i).data(),
                        1e-3F,
                        1,
                        rounds ? weight_[i] : Elements()};
      });
    };
    const auto in_fp32 = adam_items(wide_gradient_, false);
    measure("adamw", 28, [&] { kernels_.adam(in_fp32, adamw); });
    const auto mixed = adam_items(gradient_, true);
    measure("adamw with bf16", 28, [&] { kernels_.adam(mixed, adamw); });
    const auto steps = each_tensor([&](int64_t i) {
      return SgdItem{master_.floats(i), gradient_[i], first_.floats(i).data(), 1, weight_[i]};
    });
    measure("sgd", 20, [&] { kernels_.sgd(steps, {.learning_rate = 1e-3F, .momentum = 0.9F}); });
    measure("reconcile", 10, [&] {
      kernels_.reconcile(weight_.all, {master_.floats(0).data(), static_cast<size_t>(numel_)});
    });
  }

  int64_t shard_numel() const { return numel_ / tensor_count / rows; }

  int64_t numel_;
  Stream stream_{0};
  Queue queue_{0, stream_.get()};
  CudaKernels kernels_{queue_};
  Tensors master_{queue_, numel_, DType::f32};
  Tensors first_{queue_, numel_, DType::f32};
  Tensors second_{queue_, numel_, DType::f32};
  Tensors wide_gradient_{queue_, numel_, DType::f32};
  Tensors gradient_{queue_, numel_, DType::bf16};
  Tensors weight_{queue_, numel_, DType::bf16};
  Tensors wire_{queue_, numel_, DType::bf16};
  double copy_speed_ = 0;
  nlohmann::ordered_json shares_;
};

}  // namespace

void measure_bandwidths(int64_t numel, std::ostream& out) {
  constexpr int64_t unit = tensor_count * rows * 8;
  out << Bench(std::max(numel / unit, int64_t{1}) * unit).run().dump(2) << "\n";
}

}  // namespace shardsim::cuda

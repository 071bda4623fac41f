// The build forbids fused multiply-adds, and keeps division and the square root exactly rounded, so
// these give the CPU's bits.
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/cuda/octet.cuh"

namespace shardsim::cuda {
namespace {

using kernels::AdamItem;
using kernels::SgdItem;

template <typename Item>
__device__ Elements beside_weight(const Item& item, float* data) {
  return {data, static_cast<int64_t>(item.weight.size()), DType::f32};
}

__global__ void __launch_bounds__(block_threads)
    adam_step(Batch<AdamItem> batch, kernels::AdamScalars scalars) {
  batch.for_each_unit([&](const AdamItem& item, int64_t unit) {
    const Elements weight = beside_weight(item, item.weight.data());
    const Piece piece = Cut<>::piece(weight, unit);
    const Elements first_moment = piece.of(beside_weight(item, item.first_moment));
    const Elements second_moment = piece.of(beside_weight(item, item.second_moment));
    const Octet gradient = load(piece.of(item.gradient));
    Octet w = load(piece.of(weight));
    Octet m = load(first_moment);
    Octet v = load(second_moment);
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      const float g = scalars.gradient_scale * gradient[i] + scalars.l2_decay * w[i];
      m[i] = scalars.beta1 * m[i] + scalars.one_minus_beta1 * g;
      v[i] = scalars.beta2 * v[i] + scalars.one_minus_beta2 * (g * g);
      const float denominator = std::sqrt(v[i]) / item.sqrt_correction2 + scalars.epsilon;
      w[i] = scalars.weight_scale * w[i] - item.step_size * (m[i] / denominator);
    }
    store(m, first_moment);
    store(v, second_moment);
    store(w, piece.of(weight));
    if (!item.rounded_weight.empty()) store(w, piece.of(item.rounded_weight));
  });
}

__global__ void __launch_bounds__(block_threads)
    sgd_step(Batch<SgdItem> batch, kernels::SgdScalars scalars) {
  batch.for_each_unit([&](const SgdItem& item, int64_t unit) {
    const Elements weight = beside_weight(item, item.weight.data());
    const Piece piece = Cut<>::piece(weight, unit);
    const bool has_momentum = item.momentum_buffer != nullptr;
    const Elements buffer = has_momentum ? piece.of(beside_weight(item, item.momentum_buffer))
                                         : Elements(nullptr, 0, DType::f32);
    const Octet gradient = load(piece.of(item.gradient));
    Octet w = load(piece.of(weight));
    Octet b = load(buffer);
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      float g = scalars.gradient_scale * gradient[i] + scalars.l2_decay * w[i];
      if (has_momentum) {
        b[i] = scalars.momentum * b[i] + item.intake * g;
        g = scalars.nesterov ? g + scalars.momentum * b[i] : b[i];
      }
      w[i] -= scalars.learning_rate * g;
    }
    store(b, buffer);
    store(w, piece.of(weight));
    if (!item.rounded_weight.empty()) store(w, piece.of(item.rounded_weight));
  });
}

struct Edit {
  ConstElements edited;
  Elements master;
};

__global__ void __launch_bounds__(block_threads) take_edits(Batch<Edit> batch) {
  batch.for_each_unit([&](const Edit& job, int64_t unit) {
    const Piece piece = Cut<>::piece(job.edited, unit);
    const DType dtype = job.edited.dtype;
    const Octet edited = load(piece.of(job.edited));
    Octet master = load(piece.of(job.master));
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      const float rounded =
          dtype == DType::f32 ? master[i] : widen(narrow(master[i], dtype), dtype);
      if (std::bit_cast<unsigned>(edited[i]) != std::bit_cast<unsigned>(rounded)) {
        master[i] = edited[i];
      }
    }
    store(master, piece.of(job.master));
  });
}

template <typename Item>
Jobs<Item> jobs_of(std::span<const Item> items) {
  Jobs<Item> jobs;
  for (const Item& item : items) jobs.add(item, Cut<>::units(std::ssize(item.weight)));
  return jobs;
}

}  // namespace

void CudaKernels::adam(std::span<const AdamItem> items, const kernels::AdamScalars& scalars) const {
  jobs_of(items).run(queue_, adam_step, scalars);
}

void CudaKernels::sgd(std::span<const SgdItem> items, const kernels::SgdScalars& scalars) const {
  jobs_of(items).run(queue_, sgd_step, scalars);
}

void CudaKernels::reconcile(ConstElements edited, std::span<float> master) const {
  Jobs<Edit> jobs;
  jobs.add({edited, master}, Cut<>::units(edited.numel));
  jobs.run(queue_, take_edits);
}

}  // namespace shardsim::cuda

#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/kernels.h"

namespace shardsim::cuda {

// Each call enqueues one launch for all its tensors, and `sum_of_squares` two. Throws cuda::Error.
class CudaKernels final : public kernels::Kernels {
 public:
  template <typename Tensor>
  using WireItems = std::span<const kernels::WireItem<Tensor>>;

  // The queue must outlive this.
  explicit CudaKernels(const Queue& queue) : queue_(queue) {}

  // move.cu
  void copy(std::span<const kernels::CopyItem> items) const override;
  void pack(WireItems<ConstElements> items, kernels::Wire<Elements> wire,
            float scale) const override;
  void unpack(kernels::Wire<ConstElements> wire, WireItems<Elements> items) const override;

  // sum.cu
  void sum(std::span<const kernels::SumItem> items) const override;
  void sum_of_squares(std::span<const ConstElements> tensors, double* result) const override;

  // quantize.cu
  void quantize(WireItems<ConstElements> items, kernels::Wire<Elements> wire, float scale,
                const kernels::Quantizer& quantizer) const override;
  void dequantize(std::span<const kernels::Wire<ConstElements>> terms, WireItems<Elements> items,
                  const kernels::Quantizer& quantizer) const override;

  // optimizer.cu
  void adam(std::span<const kernels::AdamItem> items,
            const kernels::AdamScalars& scalars) const override;
  void sgd(std::span<const kernels::SgdItem> items,
           const kernels::SgdScalars& scalars) const override;
  void reconcile(ConstElements edited, std::span<float> master) const override;

 private:
  const Queue& queue_;
};

}  // namespace shardsim::cuda

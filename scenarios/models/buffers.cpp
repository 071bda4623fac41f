#include "scenarios/models/buffers.h"

#include <ATen/ops/empty.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <array>

namespace shardsim::models {
namespace {

std::vector<at::Tensor> tensors_of(const Model& model) {
  return model.buffers ? model.buffers->buffers() : std::vector<at::Tensor>();
}

std::span<uint8_t> bytes_of(const at::Tensor& contiguous) {
  return {static_cast<uint8_t*>(contiguous.data_ptr()), contiguous.nbytes()};
}

}  // namespace

void add_buffers(Model& model, std::span<const BufferSpec> specs, int rank) {
  if (specs.empty()) return;
  constexpr std::array types{at::kFloat, at::kBFloat16, at::kDouble, at::kLong, at::kBool};
  model.buffers =
      model.module->register_module(buffers_module, std::make_shared<torch::nn::Module>());
  for (const auto& [name, shape, type] : specs) {
    const auto options = at::device(model.device).dtype(types[static_cast<size_t>(type)]);
    model.buffers->register_buffer(name, shape.size() == 2
                                             ? at::empty({shape[1], shape[0]}, options).t()
                                             : at::empty(shape, options));
  }
  write_buffers(model, initial_buffers(specs, rank));
}

BufferBytes read_buffers(const Model& model) {
  BufferBytes all;
  for (const at::Tensor& buffer : tensors_of(model)) {
    const at::Tensor dense = buffer.cpu().contiguous();
    const std::span<uint8_t> bytes = bytes_of(dense);
    all.emplace_back(bytes.begin(), bytes.end());
  }
  return all;
}

void write_buffers(const Model& model, const BufferBytes& bytes) {
  for (size_t i = 0; const at::Tensor& buffer : tensors_of(model)) {
    const at::Tensor dense = at::empty(buffer.sizes(), buffer.scalar_type());
    std::ranges::copy(bytes[i++], bytes_of(dense).begin());
    buffer.copy_(dense);
  }
}

}  // namespace shardsim::models

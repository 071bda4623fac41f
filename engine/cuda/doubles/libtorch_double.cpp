// For tests only: a LibTorch device whose memory is that of the double of the CUDA runtime. Its
// operators copy their tensors to the CPU and back, in the default stream. As on a GPU, it is an
// error to mix its tensors with the CPU's.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "engine/cuda/cuda_device.h"

namespace shardsim::cuda {
namespace {

constexpr auto device_type = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);

c10::Device the_device() {
  return {device_type, 0};
}

void transfer(void* to, const void* from, size_t size_bytes) {
  if (size_bytes == 0) return;
  check(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, nullptr), "a copy");
  check(cudaStreamSynchronize(nullptr), "a copy");
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size_bytes) override {
    void* block = nullptr;
    if (size_bytes == 0) return {nullptr, the_device()};
    check(cudaMallocFromPoolAsync(&block, size_bytes, nullptr, nullptr), "an allocation");
    return {block, block, [](void* freed) { cudaFreeAsync(freed, nullptr); }, the_device()};
  }
  void copy_data(void* to, const void* from, size_t size_bytes) const override {
    transfer(to, from, size_bytes);
  }
};

// One device with one stream, so there is nothing to switch or to order.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device_type; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return the_device(); }
  c10::Device getDevice() const override { return the_device(); }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return generator;
  }

  at::Generator generator = at::detail::createCPUGenerator();
};

at::Tensor empty(at::IntArrayRef shape, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                 std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(shape, c10::GetAllocator(device_type), keys,
                                   c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef shape, at::IntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(shape, strides, c10::GetAllocator(device_type), keys,
                                           c10::dtype_or_default(type));
}

// The same view, of a copy of the whole storage.
at::Tensor on_cpu(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  const c10::Storage& storage = tensor.storage();
  const at::Tensor all = at::empty({static_cast<int64_t>(storage.nbytes()) / tensor.element_size()},
                                   tensor.scalar_type());
  transfer(all.data_ptr(), storage.data(), all.nbytes());
  return all.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool /*non_blocking*/) {
  const at::Tensor result = on_cpu(to).copy_(on_cpu(from));
  if (!to.is_cpu()) {
    transfer(to.storage().mutable_data(), result.storage().data(), result.storage().nbytes());
  }
  return to;
}

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

// Operators resize only their outputs, so no values need to be kept.
const at::Tensor& resize(const at::Tensor& tensor, at::IntArrayRef shape,
                         std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() != shape) {
    const at::Tensor fresh = empty(shape, tensor.scalar_type(), {}, {}, {}, format);
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, fresh.strides(), 0);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature.
}

bool always(const at::Tensor& /*tensor*/, const at::Tensor& /*other*/) {
  return true;
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    TORCH_CHECK(!argument.toTensor().is_cpu() || argument.toTensor().dim() == 0, op.schema().name(),
                " was given tensors on two devices");
  }
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

struct Registration {
  Registration() {
    c10::register_privateuse1_backend("emulated");
    c10::SetAllocator(device_type, &allocator);
    at::RegisterPrivateUse1HooksInterface(&hooks);
    operators.impl("empty.memory_format", empty);
    operators.impl("empty_strided", empty_strided);
    operators.impl("_copy_from", copy_from);
    operators.impl("_copy_from_and_resize", copy_and_resize);
    operators.impl("resize_", resize);
    operators.impl("as_strided", at::native::as_strided_tensorimpl);
    operators.impl("view", at::native::view);
    operators.impl("_reshape_alias", at::native::_reshape_alias);
    // Module::to asks this, and LibTorch says yes only for its own devices.
    operators.impl("_has_compatible_shallow_copy_type", TORCH_FN(always));
    others.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
  }

  Allocator allocator;
  Hooks hooks;
  Guard guard;
  c10::impl::DeviceGuardImplRegistrar registrar{device_type, &guard};
  torch::Library operators{torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__,
                           __LINE__};
  torch::Library others{torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__,
                        __LINE__};
};

}  // namespace

std::string prepare_libtorch(int /*gpu*/) {
  // LibTorch may use it until the process ends.
  [[maybe_unused]] static const auto* registration = new Registration;
  return the_device().str();
}

// Its only cache is the blocks whose frees the stream has not reached.
void empty_libtorch_cache() {
  check(cudaStreamSynchronize(nullptr), "emptying a cache");
}

}  // namespace shardsim::cuda

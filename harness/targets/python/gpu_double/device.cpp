// A test double: gives a PyTorch without CUDA the device "cuda", on the CPU's operators.
//
// It has what code that was written for the host gets wrong on a GPU: operands must be on one
// device, an address cannot be read, an id out of range is an assertion, and the generator is
// another. sitecustomize.py is its Python half.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

namespace {

using at::Tensor;

constexpr uintptr_t unreadable = uintptr_t{1} << 62;

// From the host's address to the device's, and back.
void* flipped(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ unreadable);
}

struct Guard : c10::impl::NoOpDeviceGuardImpl<at::kCUDA> {
  static c10::DeviceIndex& current() {
    static c10::DeviceIndex index = 0;
    return index;
  }
  at::Device getDevice() const override { return {at::kCUDA, current()}; }
  void setDevice(at::Device device) const override { current() = device.index(); }
  void uncheckedSetDevice(at::Device device) const noexcept override { current() = device.index(); }
  at::Device exchangeDevice(at::Device device) const override {
    return {at::kCUDA, std::exchange(current(), device.index())};
  }
  c10::DeviceIndex deviceCount() const noexcept override { return 8; }
  c10::Stream getStream(at::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(at::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t size_bytes) override {
    void* memory = c10::alloc_cpu(size_bytes);
    return {memory != nullptr ? flipped(memory) : nullptr, memory, c10::free_cpu,
            Guard().getDevice()};
  }
  void copy_data(void* to, const void* from, size_t size_bytes) const override {
    default_copy_data(flipped(to), flipped(from), size_bytes);
  }
};

Allocator* allocator() {
  static Allocator one;
  return &one;
}

struct CUDAHooks : at::CUDAHooksInterface {
  explicit CUDAHooks(at::CUDAHooksArgs /*none*/) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return Guard().deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return Guard::current(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetAllocator(at::kCPU); }
  c10::Allocator* getCUDADeviceAllocator() const override { return allocator(); }
};

at::Generator& generator() {
  static at::Generator one = at::detail::createCPUGenerator();
  return one;
}

void swap_generators() {
  at::Generator of_host = at::detail::getDefaultCPUGenerator();
  const Tensor state = of_host.get_state();
  of_host.set_state(generator().get_state());
  generator().set_state(state);
}

// The same memory.
Tensor on_host(const Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor;
  void* data = tensor.numel() > 0 ? flipped(tensor.data_ptr()) : nullptr;
  return at::from_blob(data, tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pins*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, allocator(),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           c10::dtype_or_default(dtype));
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> /*pins*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, allocator(), c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   c10::dtype_or_default(dtype), format);
}

// It keeps its first bytes.
void resize_storage(const c10::Storage& storage, int64_t size_bytes) {
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr memory = allocator()->allocate(size_bytes);
  if (const size_t kept = std::min<size_t>(size_bytes, storage.nbytes()); kept > 0)
    allocator()->copy_data(memory.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(size_bytes);
}

const Tensor& resize(const Tensor& self, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/) {
  if (self.sizes() != sizes) self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const int64_t size_bytes = (self.storage_offset() + self.numel()) * self.element_size();
  if (self.is_contiguous() && size_bytes > self.storage().nbytes())
    resize_storage(self.storage(), size_bytes);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): as the operator's schema has
                // it.
}

Tensor& set(Tensor& self, c10::Storage storage, int64_t offset, at::IntArrayRef sizes,
            at::IntArrayRef strides) {
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  if (!strides.empty()) self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return self;
}

Tensor& copy(Tensor& self, const Tensor& source, bool /*non_blocking*/) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (!source.is_meta()) on_host(self).copy_(on_host(source));
  return self;
}

Tensor copy_result(const Tensor& source, const Tensor& self) {
  Tensor resized = self.resize_(source.sizes());
  return copy(resized, source, false);
}

void require_one_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::optional<at::Device> first;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op.schema().arguments()[i].name() == "indices" && arguments[i].isList()) continue;
    arguments[i].visit([&](const c10::IValue& value) {
      if (!value.isTensor() || !value.toTensor().defined()) return false;
      const Tensor& tensor = value.toTensor();
      if (tensor.is_cpu() && tensor.dim() == 0) return false;
      if (!first) first = tensor.device();
      TORCH_CHECK(tensor.device() == *first, "Expected all tensors to be on the same device, but ",
                  op.operator_name(), " got ", *first, " and ", tensor.device());
      return false;
    });
  }
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  require_one_device(op, torch::jit::last(*stack, op.schema().arguments().size()));
  const bool draws = op.hasTag(at::Tag::nondeterministic_seeded);
  if (draws) swap_generators();
  try {
    at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
  } catch (const c10::IndexError&) {
    TORCH_CHECK(false, "CUDA error: device-side assert triggered");
  }
  if (draws) swap_generators();
}

}  // namespace

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

namespace at {
REGISTER_CUDA_HOOKS(CUDAHooks);
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  c10::SetAllocator(at::kCUDA, allocator());
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", set);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_result);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY(gpu_double, library) {
  library.def("resize_storage", resize_storage);
  library.def("current_device", [] { return int64_t{Guard::current()}; });
  library.def("set_device",
              [](int64_t it) { Guard::current() = static_cast<c10::DeviceIndex>(it); });
  library.def("swap_generators", swap_generators);
}

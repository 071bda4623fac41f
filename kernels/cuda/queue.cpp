#include "kernels/cuda/queue.h"

#include <limits>
#include <new>

#include "support/text.h"

namespace shardsim::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next caller would find it again.
  throw Error(concat(what, " failed: ", cudaGetErrorString(status)));
}

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count};
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return {0, concat("no GPU can be used: ",
                    driver == 0
                        ? "there is no CUDA driver"
                        : cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status))};
}

Queue::Queue(int gpu, cudaStream_t stream, std::function<void()> empty_cache)
    : gpu_(gpu), stream_(stream), empty_cache_(std::move(empty_cache)) {
  select();
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = gpu;
  check(cudaMemPoolCreate(&pool_, &properties), "creating a memory pool");
  // By default, a pool gives its free blocks back to the driver at every synchronisation.
  uint64_t kept_bytes = std::numeric_limits<uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "setting up a memory pool");
}

Queue::~Queue() {
  cudaMemPoolDestroy(pool_);
}

void Queue::select() const {
  check(cudaSetDevice(gpu_), "selecting a GPU");
}

void* Queue::allocate(int64_t size_bytes) const {
  select();
  void* block = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&block, size_bytes, pool_, stream_);
  if (status == cudaErrorMemoryAllocation && empty_cache_) {
    cudaGetLastError();
    empty_cache_();
    status = cudaMallocFromPoolAsync(&block, size_bytes, pool_, stream_);
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw std::bad_alloc();
  }
  check(status, "an allocation");
  return block;
}

// It fails only on a GPU that is lost, which the next call that can throw reports.
void Queue::free(void* block) const noexcept {
  cudaSetDevice(gpu_);
  cudaFreeAsync(block, stream_);
}

void Queue::enqueue_copy(std::span<const std::byte> from, void* to) const {
  if (from.empty()) return;
  select();
  check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, stream_), "a copy");
}

void Queue::synchronise() const {
  select();
  check(cudaStreamSynchronize(stream_), "work on the GPU");
}

Stream::Stream(int gpu, int priority) {
  check(cudaSetDevice(gpu), "selecting a GPU");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority),
        "creating a stream");
}

Stream::~Stream() {
  cudaStreamDestroy(stream_);
}

Event::Event(cudaStream_t stream, unsigned flags) {
  check(cudaEventCreateWithFlags(&event_, flags), "creating an event");
  const cudaError_t status = cudaEventRecord(event_, stream);
  if (status != cudaSuccess) cudaEventDestroy(event_);
  check(status, "recording an event");
}

Event::~Event() {
  cudaEventDestroy(event_);
}

bool Event::has_passed() const {
  const cudaError_t status = cudaEventQuery(event_);
  if (status != cudaErrorNotReady) check(status, "work on the GPU");
  return status == cudaSuccess;
}

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_, 0), "ordering two streams");
}

Flag::Flag(cudaStream_t stream) : is_set_(std::make_shared<std::atomic<bool>>(false)) {
  using Share = decltype(is_set_);
  auto* share = new Share(is_set_);
  const cudaError_t status = cudaLaunchHostFunc(
      stream, [](void* given) { **std::unique_ptr<Share>(static_cast<Share*>(given)) = true; },
      share);
  if (status != cudaSuccess) delete share;
  check(status, "enqueuing a call of the host");
}

}  // namespace shardsim::cuda

#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace shardsim::cuda {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws Error, with `what` failed and why.
void check(cudaError_t status, const char* what);

// How many GPUs this process can use, or why none.
struct GpuCount {
  int count = 0;
  std::string why_none;
};
GpuCount count_gpus();

// One stream of one GPU, and memory that is allocated and freed in that stream's order. Each call
// makes the GPU the thread's current one. Thread-safe.
class Queue {
 public:
  // The stream is borrowed. Null is the default stream, which is also LibTorch's default.
  // `empty_cache` gives the driver the free memory that another allocator has kept.
  Queue(int gpu, cudaStream_t stream, std::function<void()> empty_cache = {});
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  int gpu() const { return gpu_; }
  cudaStream_t stream() const { return stream_; }
  void select() const;

  // Throws std::bad_alloc if it also fails after `empty_cache`.
  void* allocate(int64_t size_bytes) const;
  void free(void* block) const noexcept;
  // Either side may be the host's. The host's bytes may be reused at once if they are pageable.
  void enqueue_copy(std::span<const std::byte> from, void* to) const;
  void synchronise() const;

 private:
  int gpu_;
  cudaStream_t stream_;
  std::function<void()> empty_cache_;
  cudaMemPool_t pool_ = nullptr;
};

// Lives until the work that was enqueued before its destructor has run.
template <typename Element>
class DeviceArray {
 public:
  DeviceArray(const Queue& queue, int64_t numel)
      : queue_(queue),
        data_(numel > 0 ? static_cast<Element*>(queue.allocate(numel * int64_t{sizeof(Element)}))
                        : nullptr) {}
  DeviceArray(const Queue& queue, std::span<const Element> values)
      : DeviceArray(queue, std::ssize(values)) {
    queue.enqueue_copy(std::as_bytes(values), data_);
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() {
    if (data_ != nullptr) queue_.free(data_);
  }

  Element* data() const { return data_; }

 private:
  const Queue& queue_;
  Element* data_;
};

// A stream that is not ordered with the default one.
class Stream {
 public:
  // Lower numbers go first, and 0 is the default.
  explicit Stream(int gpu, int priority = 0);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

// A point in a stream of the current GPU.
class Event {
 public:
  explicit Event(cudaStream_t stream, unsigned flags = cudaEventDisableTiming);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  cudaEvent_t get() const { return event_; }
  bool has_passed() const;
  // Work that is enqueued there from now on waits for this point.
  void hold_back(cudaStream_t stream) const;

 private:
  cudaEvent_t event_ = nullptr;
};

// A point in a stream that can be asked about without a call of CUDA, which another thread may
// block.
class Flag {
 public:
  explicit Flag(cudaStream_t stream);

  bool is_set() const { return *is_set_; }

 private:
  std::shared_ptr<std::atomic<bool>> is_set_;
};

}  // namespace shardsim::cuda

#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace shardsim::sim {

// A function that runs only while a caller resumes it, on a thread of its own: LibTorch keeps the
// state of a backward pass in thread-local storage, and ranks block inside that pass.
class Fiber {
 public:
  enum class Switch : uint8_t {
    // The thread sleeps throughout. The caller takes on its stack and its thread-local storage, so
    // a switch does not wait for the kernel's scheduler.
    in_user_space,
    // The thread runs while the caller sleeps. For code that asks the kernel which thread it is,
    // and wherever the other is not to be had.
    in_kernel,
  };

  // Throws std::system_error if the system refuses another thread.
  explicit Fiber(Switch how);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Its function must have returned.
  ~Fiber();

  // The function must not throw.
  void assign(std::function<void()> function) { function_ = std::move(function); }
  // Runs it until it yields or returns. Any thread may call this, one at a time.
  void resume();
  // Called by the function.
  void yield();
  bool has_returned() const { return !function_; }

 private:
  // A semaphore that leaves the waiter's thread-local storage alone, unlike the C library's.
  class Signal {
   public:
    void raise();
    void await();

   private:
    std::atomic<uint32_t> is_raised_ = 0;
  };

  void serve();
  void lend_thread();

  Switch how_;
  std::function<void()> function_;
  pthread_t thread_{};
  Signal to_thread_;
  Signal from_thread_;

  bool is_lent_ = false;
  void* other_stack_ = nullptr;  // The fiber's while it is suspended, and else its caller's.
};

// Keeps fibers from one cluster for the next, since a small job takes longer to start its threads
// than to run. What a task leaves in thread-local storage stays there. Not thread-safe.
class FiberPool {
 public:
  explicit FiberPool(Fiber::Switch how = Fiber::Switch::in_user_space) : how_(how) {}

  std::unique_ptr<Fiber> take();
  void give_back(std::unique_ptr<Fiber> fiber);

 private:
  Fiber::Switch how_;
  std::vector<std::unique_ptr<Fiber>> idle_;
};

}  // namespace shardsim::sim

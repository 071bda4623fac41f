#include "sim/fiber.h"

#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <new>
#include <system_error>

namespace shardsim::sim {
namespace {

constexpr size_t stack_bytes = size_t{1} << 20;
// At the top of a lent stack, for the sleeping thread's own calls and a signal's frame.
constexpr size_t sleeper_bytes = size_t{32} << 10;
constexpr size_t most_idle_fibers = 512;

// What a switch leaves on the stack that it leaves, from the lowest address up.
struct Suspended {
  void* thread_pointer = nullptr;
  uint64_t floating_point_modes = 0;
  std::array<uint64_t, 6> registers{};
  void (*resumes_at)(Fiber*) = nullptr;
  void* returns_to = nullptr;  // Null ends a backtrace.
};

// The sanitizers keep their own record of which stack a thread is on.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// Linux 5.9 and later let a program set its thread pointer.
bool can_lend_threads() {
  constexpr unsigned long has_fsgsbase = 2;
  return (getauxval(AT_HWCAP2) & has_fsgsbase) != 0;
}

Suspended as_this_thread() {
  Suspended state;
  asm volatile("rdfsbase %0; stmxcsr %1"
               : "=r"(state.thread_pointer), "+m"(state.floating_point_modes));
  return state;
}

// Exchanges the stack for `*other`. The fiber is the argument of a first `resumes_at`.
[[gnu::naked, gnu::noinline]] void switch_stacks(Fiber* /*fiber*/, void** /*other*/) {
  asm(R"(
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    push $0; stmxcsr (%rsp)
    rdfsbase %rax; push %rax
    mov (%rsi), %rax; mov %rsp, (%rsi); mov %rax, %rsp
    pop %rax; wrfsbase %rax
    ldmxcsr (%rsp); pop %rax
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret)");
}
#else
bool can_lend_threads() {
  return false;
}

Suspended as_this_thread() {
  std::terminate();
}

void switch_stacks(Fiber* /*fiber*/, void** /*other*/) {
  std::terminate();
}
#endif

// Through this, the compiler can assume no more of it than of any call.
void (*const volatile opaque_switch)(Fiber*, void**) = switch_stacks;

}  // namespace

void Fiber::Signal::raise() {
  is_raised_.store(1, std::memory_order_release);
  syscall(SYS_futex, &is_raised_, FUTEX_WAKE_PRIVATE, 1);
}

void Fiber::Signal::await() {
  while (is_raised_.exchange(0, std::memory_order_acquire) == 0)
    syscall(SYS_futex, &is_raised_, FUTEX_WAIT_PRIVATE, 0, nullptr);
}

Fiber::Fiber(Switch how) : how_(can_lend_threads() ? how : Switch::in_kernel) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const auto entry = [](void* argument) -> void* {
    Fiber& fiber = *static_cast<Fiber*>(argument);
    if (fiber.how_ == Switch::in_user_space) {
      fiber.lend_thread();
    } else {
      fiber.to_thread_.await();
      fiber.serve();
    }
    return nullptr;
  };
  const int error = pthread_create(&thread_, &attributes, entry, this);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
}

Fiber::~Fiber() {
  function_ = nullptr;
  to_thread_.raise();
  pthread_join(thread_, nullptr);
}

void Fiber::resume() {
  if (how_ == Switch::in_kernel) {
    to_thread_.raise();
    return from_thread_.await();
  }
  if (!is_lent_) from_thread_.await();
  is_lent_ = true;
  opaque_switch(this, &other_stack_);
}

void Fiber::yield() {
  if (how_ == Switch::in_user_space) {
    opaque_switch(this, &other_stack_);
  } else {
    from_thread_.raise();
    to_thread_.await();
  }
}

void Fiber::serve() {
  while (function_) {
    function_();
    function_ = nullptr;
    yield();
  }
}

// The fiber runs on what is left of this stack, above the thread's guard page.
void Fiber::lend_thread() {
  // A frame's address is a multiple of 16, so the stack starts as it would after a call.
  std::byte* top = static_cast<std::byte*>(__builtin_frame_address(0)) - sleeper_bytes;
  auto* start = new (top - sizeof(Suspended)) Suspended(as_this_thread());
  start->resumes_at = [](Fiber* fiber) { fiber->serve(); };
  other_stack_ = start;

  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  from_thread_.raise();
  to_thread_.await();
}

std::unique_ptr<Fiber> FiberPool::take() {
  if (idle_.empty()) return std::make_unique<Fiber>(how_);
  std::unique_ptr<Fiber> fiber = std::move(idle_.back());
  idle_.pop_back();
  return fiber;
}

void FiberPool::give_back(std::unique_ptr<Fiber> fiber) {
  if (idle_.size() < most_idle_fibers) idle_.push_back(std::move(fiber));
}

}  // namespace shardsim::sim

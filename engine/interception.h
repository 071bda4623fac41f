#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <span>

namespace shardsim::engine {

struct Touch {
  // Operators such as squeeze_ change a tensor's shape, and not the values behind it.
  enum class Access { read, reshape, write };

  int id = 0;
  const at::Tensor* tensor = nullptr;
  Access access = Access::read;
};

// Hears of the parameters that a thread's operators use.
class TouchHandler {
 public:
  virtual ~TouchHandler() = default;

  // The parameter that this tensor is, or is a view of; otherwise -1.
  virtual int find(const at::Tensor& tensor) const = 0;
  // An operator is about to run. These must be readable until the next call.
  virtual void touch(std::span<const Touch> touches) = 0;

  // These stay readable until the matching `leave_leaf`. Leaves nest.
  virtual void enter_leaf(std::span<const int> ids) = 0;
  virtual void leave_leaf() = 0;
};

// While it lives, every LibTorch operator on this thread reports to the handler first.
class Interception {
 public:
  explicit Interception(TouchHandler& handler);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

  // This thread's handler, or null.
  static TouchHandler* handler();

 private:
  c10::impl::IncludeDispatchKeyGuard key_;
};

}  // namespace shardsim::engine

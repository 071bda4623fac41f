#include "engine/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

namespace shardsim::engine {
namespace {

// LibTorch reserves this key for an outside library, and dispatches to it before autograd.
constexpr c10::DispatchKey key = c10::DispatchKey::DeferredInit;

// A fallback is a plain function, so the thread is all that it has to find its engine by.
thread_local TouchHandler* current_handler = nullptr;

using Touches = c10::SmallVector<Touch, 4>;

void collect(const c10::IValue& value, Touches& touches) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (const int id = current_handler->find(tensor); id >= 0) touches.push_back({id, &tensor});
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) collect(item, touches);
  }
}

Touches touches_of(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  Touches touches;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t first = touches.size();
    collect(torch::jit::peek(stack, i, arguments.size()), touches);
    if (touches.size() == first) continue;
    const c10::AliasInfo* alias = arguments[i].alias_info();
    if (alias == nullptr || !alias->isWrite()) continue;
    const auto access =
        op.hasTag(at::Tag::inplace_view) ? Touch::Access::reshape : Touch::Access::write;
    for (size_t j = first; j < touches.size(); ++j) touches[j].access = access;
  }
  return touches;
}

void fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  // The operators that this one calls see only its arguments, so they need no second look.
  const c10::impl::ExcludeDispatchKeyGuard inside(key);
  // Threads that LibTorch starts for a task inherit the key, and have no handler.
  if (current_handler != nullptr) {
    const Touches touches = touches_of(op, *stack);
    if (!touches.empty()) current_handler->touch({touches.data(), touches.size()});
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key), stack);
}

torch::Library register_fallback() {
  torch::Library library(torch::Library::IMPL, "_", key, __FILE__, __LINE__);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
  return library;
}

}  // namespace

Interception::Interception(TouchHandler& handler) : key_(key) {
  static const torch::Library registration = register_fallback();
  current_handler = &handler;
}

Interception::~Interception() {
  current_handler = nullptr;
}

TouchHandler* Interception::handler() {
  return current_handler;
}

}  // namespace shardsim::engine

// Makes any read of a storage's data throw, on any thread and through raw pointers too.
#pragma once

#include <c10/core/StorageImpl.h>

#include <string>
#include <utility>

namespace shardsim::engine {
namespace detail {

// LibTorch 2.11 can set the flag behind that error and cannot clear it. An explicit instantiation
// may name a private member, which gives all supported releases the same way to it.
using Flag = bool c10::StorageImpl::*;
Flag data_error_flag();

template <Flag flag>
struct FlagAccess {
  friend Flag data_error_flag() { return flag; }
};
template struct FlagAccess<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

inline void point_at(c10::StorageImpl& storage, void* data, bool throws) {
  storage.*data_error_flag() = throws;
  storage.set_data_ptr_noswap(c10::DataPtr(data, storage.device()));
}

}  // namespace detail

// The storage keeps its size, so that views of it can still be made.
inline void lock(c10::StorageImpl& storage) {
  detail::point_at(storage, nullptr, /*throws=*/true);
}

// The storage borrows `data`.
inline void unlock(c10::StorageImpl& storage, void* data) {
  detail::point_at(storage, data, /*throws=*/false);
}

inline bool is_locked(const c10::StorageImpl& storage) {
  return storage.*detail::data_error_flag();
}

// Frees the data, and sets the message that this lock and later ones throw.
inline void lock(c10::StorageImpl& storage, std::string message) {
  storage.set_resizable(false);
  storage.release_data_and_set_meta_custom_data_ptr_error_msg_(std::move(message));
  lock(storage);
}

}  // namespace shardsim::engine

// Values as bytes, for another process of the same program. Not a format to be stored.
//
// A type takes part if it can be copied bit by bit, is a string, a vector or an optional, or has a
// function `fields(value, visit)` that calls `visit` with its members.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <vector>

namespace shardsim {

template <typename Value, typename Type>
concept Like = std::same_as<std::remove_const_t<Value>, Type>;

template <typename Value>
concept Resizable = requires(Value value) { value.resize(0); };

class Encoder {
 public:
  template <typename... Values>
  Encoder& operator()(const Values&... values) {
    (put(values), ...);
    return *this;
  }

  std::vector<std::byte> bytes;

 private:
  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::ranges::contiguous_range<Value> && !requires { std::tuple_size<Value>(); }) {
      put(std::size(value));
      if constexpr (std::is_trivially_copyable_v<std::ranges::range_value_t<Value>>) {
        append(std::as_bytes(std::span(value)));
      } else {
        for (const auto& item : value) put(item);
      }
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      append(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else {
      fields(value, *this);
    }
  }

  void append(std::span<const std::byte> more) {
    bytes.resize(bytes.size() + more.size());
    std::ranges::copy_backward(more, bytes.end());
  }
};

// Throws std::out_of_range at the end of the bytes, which it borrows.
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

  template <typename Value>
  Value take() {
    Value value{};
    get(value);
    return value;
  }

  bool empty() const { return rest_.empty(); }

 private:
  template <typename Value>
  void get(Value& value) {
    if constexpr (Resizable<Value>) {
      value.resize(take<size_t>());
      if constexpr (std::is_trivially_copyable_v<std::ranges::range_value_t<Value>>) {
        fill(std::as_writable_bytes(std::span(value)));
      } else {
        for (auto& item : value) get(item);
      }
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      fill(std::as_writable_bytes(std::span(&value, 1)));
    } else if constexpr (requires { value.has_value(); }) {
      value.reset();
      if (take<bool>()) get(value.emplace());
    } else {
      fields(value, *this);
    }
  }

  void fill(std::span<std::byte> into) {
    if (into.size() > rest_.size()) throw std::out_of_range("a message ends too soon");
    std::ranges::copy(rest_.first(into.size()), into.begin());
    rest_ = rest_.subspan(into.size());
  }

  std::span<const std::byte> rest_;
};

template <typename... Values>
std::vector<std::byte> encode(const Values&... values) {
  return std::move(Encoder()(values...).bytes);
}

}  // namespace shardsim

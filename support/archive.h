// Values as bytes, by cereal, for another process of the same program. Not a format to be stored.
//
// A struct takes part if it can be copied bit by bit, or has cereal's `serialize`.
#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <span>

namespace cereal {

template <typename Archive, typename Plain>
  requires std::is_class_v<Plain> && std::is_aggregate_v<Plain> &&
           std::is_trivially_copyable_v<Plain>
void serialize(Archive& archive, Plain& value) {
  archive(binary_data(&value, sizeof value));
}

// A span arrives as a vector. Bytes go at once, which cereal does only for numbers.
template <typename Item>
void save(BinaryOutputArchive& archive, std::span<const Item> items) {
  archive(make_size_tag(size_type{items.size()}), binary_data(items.data(), items.size_bytes()));
}
inline void save(BinaryOutputArchive& archive, const std::vector<std::byte>& bytes) {
  save(archive, std::span(bytes));
}
inline void load(BinaryInputArchive& archive, std::vector<std::byte>& bytes) {
  size_type size = 0;
  archive(make_size_tag(size));
  bytes.resize(size);
  archive(binary_data(bytes.data(), size));
}

}  // namespace cereal

namespace shardsim {

class Encoder : std::streambuf {
 public:
  void operator()(const auto&... values) { archive_(values...); }

  std::vector<std::byte> bytes;

 private:
  std::streamsize xsputn(const char* first, std::streamsize count) override {
    const auto more = std::as_bytes(std::span(first, count));
    bytes.insert(bytes.end(), more.begin(), more.end());
    return count;
  }

  std::ostream stream_{this};
  cereal::BinaryOutputArchive archive_{stream_};
};

// Throws cereal::Exception at the end of the bytes, which it borrows.
class Decoder : std::streambuf {
 public:
  explicit Decoder(std::span<const std::byte> bytes) {
    char* first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    setg(first, first, first + bytes.size());
  }

  void operator()(auto&... values) { archive_(values...); }
  template <typename Value>
  Value take() {
    Value value{};
    archive_(value);
    return value;
  }
  bool empty() const { return gptr() == egptr(); }

 private:
  std::istream stream_{this};
  cereal::BinaryInputArchive archive_{stream_};
};

std::vector<std::byte> encode(const auto&... values) {
  Encoder out;
  out(values...);
  return std::move(out.bytes);
}

}  // namespace shardsim

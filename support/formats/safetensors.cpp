#include "support/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors data is little-endian");

constexpr int64_t length_bytes = sizeof(uint64_t);
constexpr uint64_t max_header_bytes = 100'000'000;

int64_t element_bytes(const Value& dtype) {
  static constexpr auto sizes = std::to_array<std::pair<std::string_view, int>>({{"F64", 8},
                                                                                 {"I64", 8},
                                                                                 {"U64", 8},
                                                                                 {"F32", 4},
                                                                                 {"I32", 4},
                                                                                 {"U32", 4},
                                                                                 {"F16", 2},
                                                                                 {"BF16", 2},
                                                                                 {"I16", 2},
                                                                                 {"U16", 2},
                                                                                 {"I8", 1},
                                                                                 {"U8", 1},
                                                                                 {"BOOL", 1},
                                                                                 {"F8_E4M3", 1},
                                                                                 {"F8_E5M2", 1}});
  for (const auto& [name, size] : sizes) {
    if (dtype.is(name)) return size;
  }
  dtype.fail_expecting("a safetensors type such as F32 or BF16");
}

StoredTensor parse_entry(const Value& entry, const std::filesystem::path& path,
                         int64_t data_offset_bytes) {
  StoredTensor tensor{.file = path, .name = entry.key(), .dtype = entry.at("dtype").text()};
  for (const Value& extent : entry.at("shape").items()) tensor.shape.push_back(extent.integer(0));
  const std::optional<int64_t> numel = checked_numel(tensor.shape);
  if (!numel) entry.fail(concat("'", tensor.name, "' is too large: ", format_shape(tensor.shape)));

  const auto offsets = entry.at("data_offsets").items();
  if (offsets.size() != 2) entry.at("data_offsets").fail_expecting("a begin and an end");
  const int64_t begin = offsets[0].integer(0, Value::max_integer - data_offset_bytes);
  tensor.offset_bytes = data_offset_bytes + begin;
  tensor.size_bytes = *numel * element_bytes(entry.at("dtype"));
  if (const int64_t stated = offsets[1].integer(begin) - begin; stated != tensor.size_bytes) {
    entry.fail(concat("'", tensor.name, "' is ", tensor.dtype, " ", format_shape(tensor.shape),
                      ", which takes ", tensor.size_bytes, " bytes, but its offsets span ",
                      stated));
  }
  return tensor;
}

template <typename Element>
std::vector<Element> read_elements(const StoredTensor& tensor) {
  std::vector<Element> elements(tensor.size_bytes / sizeof(Element));
  std::ifstream stream = open_for_reading(tensor.file);
  stream.seekg(tensor.offset_bytes);
  if (!stream.read(reinterpret_cast<char*>(elements.data()), tensor.size_bytes)) {
    throw InputError({tensor.file}, "ends inside '" + tensor.name + "'");
  }
  return elements;
}

template <typename Element, typename Convert>
std::vector<float> read_converted(const StoredTensor& tensor, Convert convert) {
  const std::vector<Element> elements = read_elements<Element>(tensor);
  std::vector<float> values(elements.size());
  std::ranges::transform(elements, values.begin(), convert);
  return values;
}

}  // namespace

std::string_view safetensors_name(DType dtype) {
  constexpr std::array names{"U8", "F32", "F64", "BF16", "F16"};
  return names.at(static_cast<size_t>(dtype));
}

std::string encode_header(std::span<const TensorEntry> entries, Metadata metadata) {
  metadata.emplace("format", "pt");
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t begin = 0;
  for (const auto& [name, shape, dtype] : entries) {
    const int64_t end = begin + numel_of(shape) * shardsim::element_bytes(dtype);
    header[name] = {
        {"dtype", safetensors_name(dtype)}, {"shape", shape}, {"data_offsets", {begin, end}}};
    begin = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(uint64_t{text.size()});
  return text.insert(0, length.data(), length.size());
}

std::string read_header(const std::filesystem::path& path, int64_t file_bytes,
                        const std::function<void(int64_t, std::span<char>)>& read) {
  std::array<char, length_bytes> length{};
  if (file_bytes >= length_bytes) read(0, length);
  const auto text_bytes = std::bit_cast<uint64_t>(length);
  if (file_bytes < length_bytes || text_bytes > max_header_bytes) {
    throw InputError({path}, "is not a safetensors file (is it a Git LFS pointer, or empty?)");
  }
  if (std::cmp_greater(length_bytes + text_bytes, file_bytes)) {
    throw InputError({path}, "is truncated inside its header");
  }
  std::string header(length.begin(), length.end());
  header.resize(length_bytes + text_bytes);
  read(length_bytes, std::span(header).subspan(length_bytes));
  return header;
}

SafetensorsHeader parse_header(std::string_view header, const std::filesystem::path& path,
                               int64_t file_bytes) {
  SafetensorsHeader parsed;
  std::vector<StoredTensor>& tensors = parsed.tensors;
  int64_t end_bytes = std::ssize(header);
  const Value json = parse_json(header.substr(length_bytes), {path});
  for (const Value& entry : json.entries()) {
    if (entry.key() != "__metadata__") {
      tensors.push_back(parse_entry(entry, path, end_bytes));
    } else if (entry.is_map()) {
      for (const Value& item : entry.entries()) {
        if (item.is_scalar()) parsed.metadata[item.key()] = item.text();
      }
    }
  }
  std::ranges::stable_sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.offset_bytes, tensor.size_bytes);
  });
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset_bytes != end_bytes) {
      json.fail("has a gap or an overlap before '" + tensor.name + "'");
    }
    end_bytes += tensor.size_bytes;
    if (end_bytes > file_bytes) json.fail("is truncated inside '" + tensor.name + "'");
  }
  if (end_bytes != file_bytes) {
    json.fail(concat("has ", count_of(file_bytes - end_bytes, "byte"), " after its last tensor"));
  }
  return parsed;
}

std::vector<StoredTensor> list_safetensors(const std::filesystem::path& path) {
  std::ifstream stream = open_for_reading(path);
  const int64_t file_bytes = stream.seekg(0, std::ios::end).tellg();
  const auto read = [&](int64_t offset, std::span<char> into) {
    if (!stream.seekg(offset).read(into.data(), std::ssize(into))) {
      throw InputError({path}, "cannot be read");
    }
  };
  return parse_header(read_header(path, file_bytes, read), path, file_bytes).tensors;
}

std::vector<float> read_floats(const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return read_elements<float>(tensor);
  if (tensor.dtype == "F16") return read_converted<uint16_t>(tensor, from_f16);
  if (tensor.dtype == "BF16") return read_converted<uint16_t>(tensor, from_bf16);
  if (tensor.dtype == "F64") {
    return read_converted<double>(tensor, [](double value) { return static_cast<float>(value); });
  }
  throw InputError({tensor.file},
                   concat("'", tensor.name, "' is ", tensor.dtype, ", not F32, BF16, F16 or F64"));
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::vector<Entry> entries)
    : file_(path), entries_(std::move(entries)) {
  const std::string header = encode_header(entries_);
  file_.write(std::as_bytes(std::span(header)));
}

void SafetensorsWriter::append(std::span<const float> values) {
  const Entry& entry = entries_.at(written_++);
  if (std::ssize(values) != numel_of(entry.shape)) {
    throw std::logic_error(concat("'", entry.name, "' was declared as ", format_shape(entry.shape),
                                  " but given ", values.size(), " values"));
  }
  file_.write(std::as_bytes(values));
}

void SafetensorsWriter::commit() {
  if (written_ != entries_.size()) {
    throw std::logic_error("'" + entries_[written_].name + "' was declared but never written");
  }
  file_.commit();
}

}  // namespace shardsim::formats

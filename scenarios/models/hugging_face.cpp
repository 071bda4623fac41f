#include "scenarios/models/hugging_face.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

namespace fs = std::filesystem;
using formats::InputError;
using formats::StoredTensor;
using Tensors = std::map<std::string, StoredTensor>;

Tensors by_name(const fs::path& file) {
  Tensors tensors;
  for (const StoredTensor& tensor : formats::list_safetensors(file)) tensors[tensor.name] = tensor;
  return tensors;
}

Tensors follow_index(const fs::path& file) {
  const formats::Value index = formats::read_document(file);
  std::map<std::string, Tensors> files;
  Tensors tensors;
  for (const formats::Value& entry : index.at("weight_map").entries()) {
    if (fs::path(entry.text()).has_parent_path()) entry.fail_expecting("a file beside the index");
    if (!files.contains(entry.text())) files[entry.text()] = by_name(entry.existing_path());
    auto tensor = files[entry.text()].extract(entry.key());
    if (tensor.empty()) entry.fail(concat(entry.text(), " does not hold '", entry.key(), "'"));
    tensors.insert(std::move(tensor));
  }
  return tensors;
}

}  // namespace

std::vector<float> read_weights(const StoredTensor& tensor, DType dtype) {
  std::vector<float> values = formats::read_floats(tensor);
  for (size_t i = 0; i < values.size(); ++i) {
    const float stored = std::exchange(values[i], round_to(dtype, values[i]));
    if (std::isfinite(values[i])) continue;
    throw InputError(
        {tensor.file},
        concat("element ", i, " of '", tensor.name, "' is ", stored,
               std::isfinite(stored) ? concat(", too large for ", name_of(dtype)) : ""));
  }
  return values;
}

std::vector<StoredTensor> list_weights(const fs::path& file) {
  if (file.extension() != ".json") return formats::list_safetensors(file);
  std::vector<StoredTensor> tensors;
  for (auto& [name, tensor] : follow_index(file)) tensors.push_back(std::move(tensor));
  std::ranges::stable_sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::tie(tensor.file, tensor.offset_bytes);
  });
  return tensors;
}

fs::path weights_in(const fs::path& folder) {
  for (const fs::path& file : {folder / weights_file, folder / index_file}) {
    if (fs::exists(file)) return file;
  }
  return {};
}

std::vector<StoredTensor> locate_weights(const fs::path& folder,
                                         std::span<const ParameterSpec> parameters) {
  const fs::path source = weights_in(folder);
  if (source.empty()) {
    throw InputError({folder}, concat("has neither \"", weights_file, "\" nor \"", index_file,
                                      "\"; for seeded weights, give 'config' in place of 'path'"));
  }
  Tensors tensors = source.filename() == weights_file ? by_name(source) : follow_index(source);

  std::vector<StoredTensor> located;
  for (const ParameterSpec& parameter : parameters) {
    auto found = tensors.extract(parameter.name);
    for (const std::string& alias : parameter.aliases) {
      if (found.empty()) found = tensors.extract(alias);
      tensors.erase(alias);
    }
    if (found.empty()) {
      throw InputError({source},
                       concat("has no '", parameter.name, "', which ", config_file, " calls for"));
    }
    const StoredTensor& tensor = located.emplace_back(std::move(found.mapped()));
    if (tensor.shape != parameter.shape) {
      throw InputError({tensor.file},
                       concat("'", tensor.name, "' is ", format_shape(tensor.shape), ", but ",
                              config_file, " calls for ", format_shape(parameter.shape),
                              tensor.shape == Shape{0} ? "; it was saved without gathering" : ""));
    }
  }
  for (const auto& [name, tensor] : tensors) {
    // Older releases of transformers stored this constant.
    if (name.ends_with("rotary_emb.inv_freq")) continue;
    throw InputError({tensor.file},
                     concat("holds '", name, "', for which ", config_file, " has no place"));
  }
  return located;
}

}  // namespace shardsim::models

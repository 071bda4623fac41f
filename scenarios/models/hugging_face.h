// Hugging Face model folders: config.json, and safetensors in one file or several with an index.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "scenarios/models/parameter_spec.h"
#include "support/formats/safetensors.h"

namespace shardsim::models {

inline constexpr const char* config_file = "config.json";
inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* index_file = "model.safetensors.index.json";

// What an export writes.
struct FolderLayout {
  struct Tensor {
    std::string name;
    int parameter = 0;
  };

  std::string config_file;
  std::string config_json;
  std::string weights_file;
  std::vector<Tensor> tensors;
};

// Rounded to the type. A value that is not finite then is an InputError.
std::vector<float> read_weights(const formats::StoredTensor& tensor, DType dtype);

// The folder's file of weights, or else the index of several. Empty if it has neither.
std::filesystem::path weights_in(const std::filesystem::path& folder);

// The tensors in such a file, or in those of an index, in the order in which they are stored.
std::vector<formats::StoredTensor> list_weights(const std::filesystem::path& file);

// Finds each parameter's tensor, by reading headers only. A missing, misshapen or surplus tensor
// is an InputError.
std::vector<formats::StoredTensor> locate_weights(const std::filesystem::path& folder,
                                                  std::span<const ParameterSpec> parameters);

}  // namespace shardsim::models

#include "planning/inventory.h"

#include <algorithm>

#include "planning/architectures.h"
#include "scenarios/models/hugging_face.h"
#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

namespace fs = std::filesystem;
using formats::InputError;
using formats::Value;

// Where Hugging Face looks for it, with the names that some architectures map to that one.
std::optional<int64_t> hidden_size_of(const Value& config) {
  constexpr int64_t widest = models::CausalLmSpec::max_width;
  for (const char* key : {"hidden_size", "n_embd", "d_model"}) {
    if (const Value* size = config.find(key)) return size->integer(1, widest);
  }
  std::optional<int64_t> largest;
  if (const Value* sizes = config.find("hidden_sizes")) {
    for (const Value& size : sizes->items())
      largest = std::max(largest.value_or(0), size.integer(1, widest));
  }
  const Value* text = config.find("text_config");
  return !largest && text != nullptr ? hidden_size_of(*text) : largest;
}

Inventory of_known_type(const Value& config, const std::string& type) {
  if (type == "gpt2") return gpt2_inventory(config);
  if (type == "mixtral") return mixtral_inventory(config);
  return {models::parse_causal_lm_shapes(config, DType::f32), /*native=*/true};
}

bool is_known(const std::string& type) {
  return type == "gpt2" || type == "mixtral" ||
         std::ranges::count(models::causal_lm_types, type) > 0;
}

// `weights` is empty if there are none.
Inventory from_config(const fs::path& file, const fs::path& weights) {
  const Value config = formats::read_document(file);
  if (!config.is_map()) config.fail_expecting("a model's config.json");
  const Value* type = config.find("model_type");
  const std::string name = type != nullptr ? type->text() : "";
  if (!is_known(name) && weights.empty()) {
    config.at("model_type")
        .fail(concat("the shapes of '", name, "' are not built in, as those of ",
                     join(models::causal_lm_types),
                     ", gpt2 and mixtral are; give a folder that also has its safetensors, of "
                     "which only the headers are read"));
  }
  Inventory model = is_known(name) ? of_known_type(config, name) : stored_inventory(weights);
  model.type = name;
  model.hidden_size = hidden_size_of(config);
  if (const Value* labels = config.find("id2label")) model.labels = std::ssize(labels->entries());
  if (const Value* labels = config.find("num_labels")) model.labels = labels->integer(0, 1 << 20);
  const Value* classes = config.find("architectures");
  if (classes != nullptr && std::ranges::any_of(classes->items(), [](const Value& it) {
        return it.text().ends_with("ForSequenceClassification");
      })) {
    classify_sequences(model);
  }
  if (config.find("quantization_config") != nullptr) {
    model.notes.emplace_back("the model's quantization_config is not modelled");
  }
  return model;
}

Inventory from_path(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const bool is_weights =
      path.extension() == ".safetensors" || path.string().ends_with(".index.json");
  if (is_weights && !is_folder) {
    const fs::path config = path.parent_path() / models::config_file;
    Inventory model = stored_inventory(path);
    if (fs::exists(config)) model.hidden_size = hidden_size_of(formats::read_document(config));
    return model;
  }
  if (!is_folder) {
    return from_config(
        path, path.filename() == models::config_file ? models::weights_in(path.parent_path()) : "");
  }
  const fs::path weights = models::weights_in(path);
  if (fs::exists(path / models::config_file))
    return from_config(path / models::config_file, weights);
  if (!weights.empty()) return stored_inventory(weights);
  throw InputError({path},
                   concat("holds neither ", models::config_file, " nor ", models::weights_file));
}

}  // namespace

int64_t Inventory::numel() const {
  int64_t sum = 0;
  for (const models::ParameterSpec& parameter : parameters()) sum += parameter.numel();
  return sum;
}

std::string role_of(const std::string& name) {
  static const formats::Regex number(R"(\.[0-9]+(?=\.))");
  return number.replace(name, ".*");
}

Inventory read_inventory(const fs::path& path) {
  Inventory model = from_path(path);
  // So that no size in bytes can overflow.
  constexpr int64_t most = int64_t{1} << 50;
  if (model.numel() > most) throw InputError({path}, "a model may have 2^50 elements at most");
  return model;
}

}  // namespace shardsim::planning

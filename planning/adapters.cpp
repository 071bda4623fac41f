#include "planning/inventory.h"

#include <nlohmann/json.hpp>

#include "planning/architectures.h"
#include "scenarios/models/lora_spec.h"
#include "scenarios/models/peft_folder.h"
#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

using formats::Value;

// These decide the first values of the matrices, and some those of the base, but no shape.
bool only_chooses_values(const Value& method) {
  static const formats::Regex names(
      "(?i)pissa(_niter_[0-9]+)?|olora|corda|astra|loftq|nora|lora_ga|eva|orthogonal");
  return method.is_scalar() && names.matches(method.text());
}

bool names_part_of(const Value& blocks, std::string_view key, const std::string& path) {
  const Value* parts = blocks.find(key);
  return parts != nullptr && std::ranges::any_of(parts->items(), [&](const Value& part) {
           return path.find(part.text()) != std::string::npos;
         });
}

// BD-LoRA keeps only the blocks on the diagonal of one of an adapter's matrices.
void keep_diagonal_blocks(models::CausalLmSpec& spec, const Value& blocks) {
  const Value* count = blocks.find("nblocks");
  const Value* strict = blocks.find("match_strict");
  for (const models::LmModule& module : spec.modules) {
    if (!module.adapter) continue;
    const bool in_a = names_part_of(blocks, "target_modules_bd_a", module.path);
    const bool in_b = names_part_of(blocks, "target_modules_bd_b", module.path);
    if (!in_a && !in_b && strict != nullptr && !strict->boolean()) continue;
    if (in_a == in_b) {
      blocks.fail(concat("PEFT needs '", module.path,
                         "' to match just one of 'target_modules_bd_a' and 'target_modules_bd_b'"));
    }
    Shape& shape = spec.parameters[in_a ? module.adapter->a : module.adapter->b].shape;
    const int64_t divisor = count != nullptr ? count->integer(1) : 1;
    if (shape[0] % divisor != 0 || shape[1] % divisor != 0) {
      blocks.fail(concat(divisor, " blocks do not divide ", format_shape(shape), " in '",
                         module.path, "'"));
    }
    shape[1] /= divisor;
  }
}

}  // namespace

void add_adapters(Inventory& model, const std::filesystem::path& path) {
  std::error_code ignored;
  const Value written = formats::read_document(
      std::filesystem::is_directory(path, ignored) ? path / models::adapter_config_file : path);
  if (!written.is_map() || (written.find("peft_type") == nullptr && written.find("r") == nullptr &&
                            written.find("target_modules") == nullptr)) {
    written.fail(
        "expected PEFT's adapter_config.json, which has 'peft_type', 'r' or 'target_modules'");
  }
  const Value* method = written.find("init_lora_weights");
  const bool is_seeded = method != nullptr && only_chooses_values(*method);
  models::LoraConfig lora = models::parse_lora_config(
      written.without({"task_type", "use_bdlora", is_seeded ? "init_lora_weights" : ""}),
      /*written_by_hand=*/false);
  if (is_seeded) {
    lora.init = models::LoraConfig::Init::random;
    model.notes.push_back(concat("seeded adapters stand for those of ", method->text()));
  }
  if (model.type == "gpt2" && written.find("target_modules") == nullptr) {
    lora.targets.endings = {"c_attn"};
  }
  if (const Value* task = written.find("task_type");
      task != nullptr && task->one_of({"CAUSAL_LM", "SEQ_CLS"}) == 1) {
    classify_sequences(model);
    // PEFT trains a copy of whichever of these the model has.
    for (const std::string head : {"classifier", "score", "pre_classifier"}) {
      std::erase(lora.modules_to_save, head);
      const auto is_it = [&](const models::LmModule& module) {
        return module.path.ends_with(head);
      };
      if (std::ranges::any_of(model.spec.modules, is_it)) lora.modules_to_save.push_back(head);
    }
  }
  std::ranges::copy(models::attach_lora(model.spec, lora), std::back_inserter(model.notes));
  if (const Value* blocks = written.find("use_bdlora"); blocks != nullptr && blocks->is_map()) {
    keep_diagonal_blocks(model.spec, *blocks);
    follow_modules(model);
  }
}

}  // namespace shardsim::planning

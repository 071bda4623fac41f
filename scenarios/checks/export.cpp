#include "formats/document.h"
#include "models/lora_spec.h"
#include "models/peft_folder.h"
#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"

namespace shardsim::scenarios {
namespace {

namespace fs = std::filesystem;
using Stored = std::vector<std::optional<formats::StoredTensor>>;

// Loading the folder checks the names and the shapes: against the live model, and against the one
// that the folder's own configuration describes.
Stored locate(const Job& job, const fs::path& folder) {
  const auto* lm = std::get_if<models::CausalLmSpec>(&job.model);
  if (models::has_adapters(job.model)) {
    const formats::Value config = formats::read_document(folder / models::adapter_config_file);
    if (models::parse_lora_config(config, /*written_by_hand=*/false).json != lm->lora->json) {
      config.fail("does not describe the live adapters");
    }
    return models::locate_adapter_weights(folder, *lm);
  }
  if (lm != nullptr) {
    const formats::Value config = formats::read_document(folder / models::config_file);
    const models::CausalLmSpec described =
        models::parse_causal_lm(config, DType::f32, /*written_by_hand=*/false);
    if (described.tied() != lm->tied()) config.fail("is wrong about whether the head is tied");
    models::locate_weights(folder, described.parameters);
  }
  const std::vector<formats::StoredTensor> stored =
      models::locate_weights(folder, job.parameters());
  return {stored.begin(), stored.end()};
}

}  // namespace

void check_export(const Job& job, const models::Weights& live, const fs::path& folder,
                  Ledger& ledger) {
  try {
    const Stored stored = locate(job, folder);
    Mismatches wrong(job, Check::exported);
    for (size_t p = 0; p < stored.size(); ++p) {
      if (!stored[p]) continue;
      ledger.count(Check::exported);
      wrong.compare_exactly(p, "exported weight", formats::read_floats(*stored[p]), live[p]);
    }
    wrong.report(ledger);
  } catch (const formats::InputError& error) {
    ledger.add(Check::exported, {0}, "", error.what());
  }
}

}  // namespace shardsim::scenarios

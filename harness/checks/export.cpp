// The folder's tensors are the live ones, in name, shape and value. An adapter turns the base that
// it names, or else the run's first model, into the live one.
#include "harness/checks/comparison.h"
#include "harness/reference/reference.h"
#include "scenarios/models/lora_spec.h"
#include "scenarios/models/peft_folder.h"
#include "support/formats/document.h"

namespace shardsim::harness {
namespace {

namespace fs = std::filesystem;
using models::CausalLmSpec;
using models::LmModule;

// Loading the folder checks the names and the shapes: against the live model, and against the one
// that the folder's own configuration describes.
void compare_model(const Job& job, const models::Weights& live, const fs::path& folder,
                   Mismatches& wrong) {
  const auto* lm = std::get_if<CausalLmSpec>(&job.model);
  if (lm != nullptr && models::open_model_folder(folder, DType::f32).tied() != lm->tied()) {
    throw formats::InputError({folder / models::config_file},
                              "is wrong about whether the head is tied");
  }
  const std::vector<formats::StoredTensor> stored =
      models::locate_weights(folder, job.parameters());
  for (size_t p = 0; p < stored.size(); ++p) {
    wrong.compare_exactly(p, "exported weight", formats::read_floats(stored[p]), live[p]);
  }
}

std::array<int, 6> positions_in(const LmModule& module) {
  const LmModule::Adapter adapter = module.adapter.value_or(LmModule::Adapter());
  return {module.weight, module.bias, adapter.a, adapter.b, adapter.bias, adapter.magnitude};
}

// Puts the adapter on the base that it names, as PEFT would. Every module must then compute with
// what the live one does.
void compare_adapter(const Job& job, const CausalLmSpec& original, const models::Weights& live,
                     const fs::path& folder, Mismatches& wrong) {
  const auto& lm = std::get<CausalLmSpec>(job.model);
  const formats::Value config = formats::read_document(folder / models::adapter_config_file);
  const formats::Value* named = config.find("base_model_name_or_path");
  const DType dtype = original.parameters[0].dtype;
  CausalLmSpec loaded =
      named != nullptr ? models::open_model_folder(named->text(), dtype) : original;
  const models::Weights base = models::initial_weights(loaded, job.seed);
  const models::Positions position_in_base(loaded.parameters);
  models::set_vocabulary(loaded, lm.vocabulary);
  models::attach_lora(loaded, models::parse_lora_config(config, /*written_by_hand=*/false));
  const auto stored = models::locate_adapter_weights(folder, loaded);

  for (size_t m = 0; m < lm.modules.size(); ++m) {
    const std::array found = positions_in(loaded.modules[m]);
    const std::array expected = positions_in(lm.modules[m]);
    const auto scaling = [m](const CausalLmSpec& of) {
      return of.modules[m].adapter.value_or(LmModule::Adapter()).scaling;
    };
    const auto exists = [](int position) { return position >= 0; };
    if (!std::ranges::equal(found, expected, {}, exists, exists) ||
        scaling(loaded) != scaling(lm)) {
      config.fail(concat("does not describe the live adapter of '", lm.modules[m].path, "'"));
    }
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] < 0) continue;
      std::vector<float> weight = live[expected[i]];
      if (stored[found[i]]) {
        wrong.compare_exactly(expected[i], "exported weight",
                              formats::read_floats(*stored[found[i]]), weight);
        continue;
      }
      for (float& value : weight) value = reference_rounding(dtype, value);
      wrong.compare_exactly(expected[i], "weight that the adapter leaves to its base",
                            base[position_in_base(loaded.parameters[found[i]].name)], weight);
    }
  }
}

void judge_export(const CheckInput& input, Results& results) {
  if (!input.is(Activity::export_model)) return;
  const Job& job = input.job;
  const models::Weights& live = input.before.weights;
  const fs::path& folder = input.expected.folder;
  results.count(std::ssize(live));
  try {
    Mismatches wrong(job);
    if (models::has_adapters(job.model)) {
      compare_adapter(job, std::get<CausalLmSpec>(input.expected.earlier_model), live, folder,
                      wrong);
    } else {
      compare_model(job, live, folder, wrong);
    }
    wrong.report(results);
  } catch (const formats::InputError& error) {
    results.add({0}, "", error.what());
  }
}

}  // namespace

CheckKind export_check() {
  return {.name = "export", .make = stateless<judge_export>, .suffices = true};
}

}  // namespace shardsim::harness

#include "harness/targets/exporter.h"

#include <numeric>

#include "scenarios/models/peft_folder.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::harness {

namespace fs = std::filesystem;
using models::CausalLmSpec;

void Exporter::write(const Job& job, const fs::path& folder, const Gather& gather) {
  const bool is_adapter = models::has_adapters(job.model);
  const auto layout =
      is_adapter ? adapter_layout(job, folder, gather) : models::model_layout(job.model);
  if (!layout) return;

  std::vector<formats::TensorEntry> entries;
  std::vector<int> positions;
  for (const auto& [name, position] : layout->tensors) {
    entries.push_back({name, job.parameters()[position].shape});
    positions.push_back(position);
  }
  formats::SafetensorsWriter writer(folder / layout->weights_file, std::move(entries));
  std::exception_ptr write_error;  // The user's to fix, so it must not look like a rank's.
  const bool gathered = gather(positions, [&](int /*position*/, std::span<const float> masters) {
    try {
      if (!write_error) writer.append(masters);
    } catch (const formats::InputError&) {
      write_error = std::current_exception();
    }
  });
  if (write_error) std::rethrow_exception(write_error);
  if (!gathered) return;
  writer.commit();
  formats::write_text(folder / layout->config_file, layout->config_json);
  if (is_adapter) return;

  // transformers would apply an earlier export's adapter on top of this model.
  fs::remove(folder / models::adapter_config_file);
  if (std::holds_alternative<CausalLmSpec>(job.model)) {
    base_ = models::open_model_folder(folder, job.parameters()[0].dtype);
  }
}

std::optional<models::FolderLayout> Exporter::adapter_layout(const Job& job, const fs::path& folder,
                                                             const Gather& gather) const {
  const models::AdapterBase base(std::get<CausalLmSpec>(base_), job.seed);
  std::vector<int> positions(job.parameters().size());
  std::iota(positions.begin(), positions.end(), 0);
  std::vector<bool> differs(positions.size());
  const auto compare = [&](int position, std::span<const float> masters) {
    differs[position] = !base.holds(job.parameters()[position], masters);
  };
  if (!gather(positions, compare)) return std::nullopt;
  return base.layout(std::get<CausalLmSpec>(job.model), std::move(differs), folder);
}

std::vector<fs::path> exported_files(const Scenario& scenario, const fs::path& out) {
  std::vector<fs::path> files;
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    if (operation.kind != Operation::Kind::export_model) return;
    const fs::path folder = out / operation.name;
    // After a fault, the program may go on from a model with or without adapters.
    const bool may_be_either = !scenario.faults.list.empty();
    files.push_back(folder / models::adapter_config_file);  // A whole model removes it.
    if (may_be_either || models::has_adapters(job.model)) {
      files.push_back(folder / models::adapter_weights_file);
    }
    if (may_be_either || !models::has_adapters(job.model)) {
      files.insert(files.end(), {folder / models::config_file, folder / models::weights_file});
    }
  });
  return files;
}

void require_exportable(const Scenario& scenario, const fs::path& out) {
  std::vector<fs::path> sources;
  if (const auto* lm = std::get_if<models::CausalLmSpec>(&scenario.job.model)) {
    sources.push_back(lm->source_folder);
  }
  for (const Operation& operation : scenario.program) sources.push_back(operation.source);
  for (const Operation& operation : scenario.program) {
    if (operation.kind != Operation::Kind::export_model) continue;
    const fs::path folder = out / operation.name;
    std::error_code ignored;
    if (std::ranges::any_of(sources, [&](const fs::path& source) {
          return fs::equivalent(folder, source, ignored);
        })) {
      throw formats::InputError(
          operation.location,
          concat("an export to ", folder,
                 " would replace the model's own files; choose another name or --out"));
    }
    formats::require_writable_folder(folder);
  }
}

}  // namespace shardsim::harness

#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "harness/observations/observation.h"

namespace shardsim::harness {

// Writes a run's exports, from parameters that a target gathers one at a time. An adapter's base is
// the last whole model that it wrote, or else the one that the run began with.
class Exporter {
 public:
  using Take = std::function<void(int position, std::span<const float> masters)>;
  // Calls `take` with each of these parameters in turn. False if the job stopped instead.
  using Gather = std::function<bool(std::span<const int> positions, const Take& take)>;

  explicit Exporter(models::ModelSpec original) : base_(std::move(original)) {}

  // Throws InputError if the folder cannot be written.
  void write(const Job& job, const std::filesystem::path& folder, const Gather& gather);

 private:
  std::optional<models::FolderLayout> adapter_layout(const Job& job,
                                                     const std::filesystem::path& folder,
                                                     const Gather& gather) const;

  models::ModelSpec base_;
};

// Those that a scenario's exports may write or remove.
std::vector<std::filesystem::path> exported_files(const Scenario& scenario,
                                                  const std::filesystem::path& out);

// Throws InputError if an export would replace the model's own files, or cannot be written.
void require_exportable(const Scenario& scenario, const std::filesystem::path& out);

}  // namespace shardsim::harness

#include "planning/full_size_job.h"

#include <numeric>

#include "planning/inventory.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

// For a schedule whose length is "auto". It is long enough for a short run not to reach its end.
constexpr int64_t assumed_steps = 1000;

void fit_hpz(FullSizeJob& job, std::optional<int> flag) {
  int& hpz = job.training.engine.zero.hpz;
  if (flag && job.dp() % *flag != 0) {
    throw formats::InputError({"--hpz"}, concat(*flag, " does not divide dp ", job.dp()));
  }
  job.stated_hpz = flag.value_or(hpz);
  hpz = job.stated_hpz > job.dp() ? job.dp() : std::gcd(job.stated_hpz, job.dp());
  if (hpz == job.stated_hpz) return;
  job.notes.push_back(concat("hpZ is ", hpz, ", because the file's ", job.stated_hpz,
                             " does not divide dp ", job.dp()));
}

}  // namespace

FullSizeJob read_full_size_job(const JobFiles& files, const scenarios::Overrides& flags) {
  FullSizeJob job{
      .model = read_inventory(files.model),
      .topology = {flags.dp.value(), flags.ranks_per_node.value_or(Topology().ranks_per_node)},
      .recompute = files.recompute};
  const formats::Value trainer = scenarios::parse_trainer_flags(flags.trainer);
  job.training = scenarios::parse_deepspeed_config(formats::read_document(files.config),
                                                   {.dp = job.dp(),
                                                    .hidden_size = job.model.hidden_size,
                                                    .total_steps = assumed_steps,
                                                    .trainer = {&trainer},
                                                    .needs_stage = true});
  job.notes = job.training.notes;
  fit_hpz(job, flags.hpz);
  for (models::ParameterSpec& parameter : job.model.spec.parameters)
    parameter.dtype = job.training.dtype;
  if (!files.lora.empty()) add_adapters(job.model, files.lora);
  std::ranges::copy(job.model.notes, std::back_inserter(job.notes));
  return job;
}

}  // namespace shardsim::planning

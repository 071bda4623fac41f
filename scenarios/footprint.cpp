#include "scenarios/footprint.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "support/text.h"

namespace shardsim::scenarios {
namespace {

// Measured: a rank's thread with LibTorch's state for it, and the records and graph of a parameter.
constexpr double process_bytes = 300 << 20;
constexpr double thread_bytes = 80 << 10;
constexpr double parameter_record_bytes = 8 << 10;

// Measured: freed memory that glibc keeps, and cannot reuse for another thread or another size.
constexpr double allocator_slack = 1.3;

// Sums over parameters, in elements.
struct Sizes {
  double whole = 0;
  double padded = 0;
  double trainable = 0;
  double trainable_padded = 0;
  double largest_padded = 0;
};

Sizes sizes_at(const Scenario& scenario, int dp) {
  Sizes sizes;
  for (const models::ParameterSpec& parameter : scenario.parameters()) {
    const int64_t aligned = (parameter.numel() + dp - 1) / dp * dp;
    const auto numel = static_cast<double>(parameter.numel());
    const auto padded = static_cast<double>(aligned);
    sizes.whole += numel;
    sizes.padded += padded;
    sizes.largest_padded = std::max(sizes.largest_padded, padded);
    if (!parameter.trainable) continue;
    sizes.trainable += numel;
    sizes.trainable_padded += padded;
  }
  return sizes;
}

// Every rank is in the same phase at the same time, so their peaks add up.
double estimate_at(const Scenario& scenario, int dp, int jobs) {
  const ZeroConfig& zero = scenario.config.zero;
  const Sizes sizes = sizes_at(scenario, dp);
  const int moments = scenario.config.optimizer.moments();
  const double running = std::min(jobs, dp);
  const int64_t tokens = scenario.data.longest();
  const double activation_bytes = static_cast<double>(scenario.micro_batch_size) *
                                  (models::activation_bytes(scenario.model, tokens) +
                                   sizeof(int64_t) * static_cast<double>(tokens));

  // Throughout: the shards, the secondary shards, and what is observed of two steps.
  const double observed = 2 * (sizes.whole + sizes.trainable * moments) + sizes.trainable;
  const double resident = sizes.padded + sizes.trainable_padded * (1 + moments) +
                          (zero.hpz > 1 ? dp * sizes.padded / zero.hpz : 0) + observed;

  // In a step, a rank may hold as much as the whole model, as it does before it is sharded, beside
  // a message of up to a bucket and its padding. The network holds one result.
  const auto bucket = static_cast<double>(std::max(zero.reduce_bucket_numel, zero.prefetch_numel));
  const double message =
      std::min(sizes.padded, bucket + sizes.padded - sizes.whole + sizes.largest_padded);
  const double stepping_bytes =
      sizeof(float) * (dp * (sizes.whole + message) + running * sizes.trainable + message) +
      dp * activation_bytes;

  // After it: the reference's model, sums and gradients.
  const double judging_bytes =
      sizeof(float) * (sizes.whole + (3 + running) * sizes.trainable) + running * activation_bytes;

  const double rank_bytes =
      thread_bytes + parameter_record_bytes * static_cast<double>(scenario.parameters().size());
  return allocator_slack * (process_bytes + dp * rank_bytes + sizeof(float) * resident +
                            std::max(stepping_bytes, judging_bytes));
}

// The number after `label` in a file of "label number" lines, or the file's first word if there is
// no label. Infinite if there is none, as in a limit of "max".
double read_number(const std::filesystem::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) {
  }
  double number = 0;
  return file >> number ? number : std::numeric_limits<double>::infinity();
}

}  // namespace

double estimate_footprint_bytes(const Scenario& scenario, int jobs) {
  return estimate_at(scenario, scenario.dp(), jobs);
}

double available_memory_bytes() {
  double bytes = 1024 * read_number("/proc/meminfo", "MemAvailable:");
  bytes = std::min(bytes, read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes"));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    std::filesystem::path group = "/sys/fs/cgroup";
    bytes = std::min(bytes, read_number(group / "memory.max"));
    for (const auto& name : std::filesystem::path(line.substr(4))) {
      bytes = std::min(bytes, read_number((group /= name) / "memory.max"));
    }
  }
  return bytes;
}

void require_fit(const Scenario& scenario, int jobs, double available_bytes) {
  const double needed_bytes = estimate_footprint_bytes(scenario, jobs);
  if (needed_bytes <= available_bytes) return;
  int dp = scenario.dp() / 2;
  while (dp > 0 && estimate_at(scenario, dp, jobs) > available_bytes) dp /= 2;
  throw formats::InputError(
      scenario.dp_location,
      concat("at dp ", scenario.dp(), " this run needs about ", format_bytes(needed_bytes),
             " of memory, and ", format_bytes(available_bytes), " is available; ",
             dp > 0 ? concat("it would fit with --dp ", dp) : "use a smaller model or batch"));
}

}  // namespace shardsim::scenarios

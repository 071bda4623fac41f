#include "harness/targets/engine/footprint.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>

#include "support/text.h"

namespace shardsim::harness {
namespace {

// Measured: a rank's thread with LibTorch's and the allocator's state for it, and the records and
// graph of a parameter.
constexpr double process_bytes = 300 << 20;
constexpr double thread_bytes = 260 << 10;
constexpr double parameter_record_bytes = 8 << 10;

// Measured: freed memory that the allocator keeps, and cannot reuse for another thread or another
// size.
constexpr double allocator_slack = 1.3;

// Sums over parameters, in elements.
struct Sizes {
  double whole = 0;
  double padded = 0;
  double trainable = 0;
  double trainable_padded = 0;
  double largest_padded = 0;
};

Sizes sizes_at(const Job& job, int dp) {
  Sizes sizes;
  for (const models::ParameterSpec& parameter : job.parameters()) {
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

// The weights and the optimizer's state, in elements.
double state_numel(const Job& job, const Sizes& sizes) {
  return sizes.whole + sizes.trainable * job.config.optimizer.moments();
}

// Every rank is in the same phase at the same time, so their peaks add up. All counts as fp32: what
// 16 bits save, the masters and the rounded copies take.
double estimate_at(const Job& job, int dp, int jobs) {
  const ZeroConfig& zero = job.config.zero;
  const Sizes sizes = sizes_at(job, dp);
  const int moments = job.config.optimizer.moments();
  const double running = std::min(jobs, dp);
  const int64_t tokens = job.data.longest();
  const double activation_bytes =
      static_cast<double>(job.micro_batch_size) *
      (models::activation_bytes(job.model, tokens) + sizeof(int64_t) * static_cast<double>(tokens));

  // Throughout: the shards, the secondary shards, and what is observed of two steps.
  const double observed = 2 * state_numel(job, sizes) + sizes.trainable;
  const double resident = sizes.padded + sizes.trainable_padded * (1 + moments) +
                          (zero.hpz > 1 ? dp * sizes.padded / zero.hpz : 0) + observed;

  // In a step, a rank may hold as much as the whole model, as it does before it is sharded, beside
  // a message of up to a bucket and its padding, with a scale for each quantized shard. The network
  // holds one result.
  const auto bucket = static_cast<double>(std::max(zero.reduce_bucket_numel, zero.prefetch_numel));
  const auto& quantization = job.config.quantization;
  const double scales = quantization.weights || quantization.gradients
                            ? dp * static_cast<double>(job.parameters().size())
                            : 0;
  const double message =
      scales + std::min(sizes.padded, bucket + sizes.padded - sizes.whole + sizes.largest_padded);
  const double stepping_bytes =
      sizeof(float) * (dp * (sizes.whole + message) + running * sizes.trainable + message) +
      dp * activation_bytes;

  // After it: the reference's model, sums and gradients.
  const double judging_bytes =
      sizeof(float) * (sizes.whole +
                       ((job.config.quantization.gradients ? 11 : 3) + running) * sizes.trainable) +
      running * activation_bytes;

  const double rank_bytes =
      thread_bytes + parameter_record_bytes * static_cast<double>(job.parameters().size());
  return allocator_slack * (process_bytes + dp * rank_bytes + sizeof(float) * resident +
                            std::max(stepping_bytes, judging_bytes));
}

struct Peak {
  double bytes = 0;
  int dp = 1;
  formats::Location dp_location;
  bool is_restart = false;
};

// Over the whole program, with no job larger than `max_dp`.
Peak peak_of(const Scenario& scenario, int jobs, int max_dp) {
  Peak current{.dp_location = scenario.dp_location};
  Peak peak;
  std::map<std::string, double> saved_bytes;  // Each is on the disk, and kept for its check.
  const auto consider = [&](const Job& job) {
    current.dp = job.dp();
    current.bytes = estimate_at(job, std::min(job.dp(), max_dp), jobs);
    for (const auto& [tag, bytes] : saved_bytes) current.bytes += bytes;
    if (current.bytes > peak.bytes) peak = current;
  };
  consider(scenario.job);
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    if (operation.kind == Operation::Kind::save) {
      saved_bytes[operation.name] = 3 * sizeof(float) * state_numel(job, sizes_at(job, 1));
    } else if (operation.kind == Operation::Kind::restart && job.dp() != current.dp) {
      current = {.dp_location = operation.location, .is_restart = true};
    }
    consider(job);
  });
  return peak;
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

// Under `ulimit -v` a thread's whole stack counts, and so do the libraries that MKL loads later.
// Running out there cannot be caught: MKL and OpenMP end the process.
void require_address_space(const Scenario& scenario, int jobs) {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  constexpr double stack_bytes = 1.1 * (1 << 20);
  constexpr double helper_stack_bytes = 8 << 20;
  constexpr double library_bytes = 200 << 20;
  // As at the first run, before those libraries and that run's memory.
  static const double mapped_bytes = 1024 * read_number("/proc/self/status", "VmSize:");
  const Peak peak = peak_of(scenario, jobs, std::numeric_limits<int>::max());
  const double needed = mapped_bytes + library_bytes + peak.bytes -
                        allocator_slack * process_bytes + largest_dp(scenario) * stack_bytes +
                        (jobs + 3) * helper_stack_bytes;
  if (needed <= static_cast<double>(limit.rlim_cur)) return;
  throw TooLarge(peak.dp_location,
                 concat("at dp ", peak.dp, " this run needs about ", format_bytes(needed),
                        " of address space, and ulimit -v allows ",
                        format_bytes(static_cast<double>(limit.rlim_cur))));
}

}  // namespace

double estimate_footprint_bytes(const Scenario& scenario, int jobs) {
  return peak_of(scenario, jobs, std::numeric_limits<int>::max()).bytes;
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
  const Peak peak = peak_of(scenario, jobs, std::numeric_limits<int>::max());
  if (peak.bytes <= available_bytes) return require_address_space(scenario, jobs);
  int dp = peak.dp / 2;
  while (dp > 0 && peak_of(scenario, jobs, dp).bytes > available_bytes) dp /= 2;
  throw TooLarge(peak.dp_location,
                 concat("at dp ", peak.dp, " this run needs about ", format_bytes(peak.bytes),
                        " of memory, and ", format_bytes(available_bytes), " is available; ",
                        dp > 0 ? concat("it would fit with ", peak.is_restart ? "dp " : "--dp ", dp)
                               : "use a smaller model or batch"));
}

}  // namespace shardsim::harness

// What whole runs cost, and how that grows. Run from the repository's root.
#include <benchmark/benchmark.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <ctime>
#include <functional>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "harness/targets/engine/engine_executor.h"
#include "support/formats/document.h"

namespace shardsim::harness {
namespace {

struct Case {
  std::string file = "scenarios/examples/hpz_2048.yaml";
  int dp = 64;
  int jobs = 2;
  int times_the_steps = 1;
  int times_the_layers = 1;

  Scenario scenario() const {
    nlohmann::ordered_json json = formats::to_json(formats::read_document(file));
    const auto multiply = [](auto& number, int factor) { number = factor * int{number}; };
    multiply(json["program"][0]["train"], times_the_steps);
    if (times_the_layers > 1) {
      multiply(json["model"]["config"]["num_hidden_layers"], times_the_layers);
    }
    return scenarios::parse_scenario(formats::parse_json(json.dump(), {file}), {.dp = dp});
  }
};

struct Cost {
  double seconds = 0;
  double processor_seconds = 0;
  double peak_bytes = 0;
  size_t digest = 0;
};

// A run on one rank comes first, so that LibTorch's own start is not counted.
Cost measure_here(const Case& measured) {
  run_scenario(Case{.file = measured.file, .dp = 1}.scenario());
  const Scenario scenario = measured.scenario();
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t processor_start = std::clock();
  const Report report = run_scenario(scenario, {.jobs = measured.jobs});
  if (report.verdict() != Verdict::pass) _exit(1);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          static_cast<double>(std::clock() - processor_start) / CLOCKS_PER_SEC,
          1024 * static_cast<double>(usage.ru_maxrss), std::hash<std::string>()(report.digest)};
}

// In a process of its own, whose heap and peak owe nothing to earlier runs.
Cost measure(const Case& measured) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw std::runtime_error("no pipe could be made");
  Cost cost;
  const pid_t child = fork();
  if (child == 0) {
    cost = measure_here(measured);
    _exit(write(ends[1], &cost, sizeof(cost)) == sizeof(cost) ? 0 : 1);
  }
  close(ends[1]);
  const bool passed = read(ends[0], &cost, sizeof(cost)) == sizeof(cost);
  close(ends[0]);
  waitpid(child, nullptr, 0);
  if (!passed) throw std::runtime_error(measured.file + " did not pass");
  return cost;
}

void whole_run(benchmark::State& state, const Case& measured) {
  for ([[maybe_unused]] const auto iteration : state) {
    const Cost cost = measure(measured);
    state.SetIterationTime(cost.seconds);
    state.counters["peak_GB"] = cost.peak_bytes / 1e9;
  }
}

// The second case's costs, as multiples of the first's.
void growth(benchmark::State& state, const Case& from, const Case& to) {
  for ([[maybe_unused]] const auto iteration : state) {
    const Cost before = measure(from);
    const Cost after = measure(to);
    state.SetIterationTime(before.seconds + after.seconds);
    state.counters["time"] = after.seconds / before.seconds;
    state.counters["processor_per_rank"] =
        (after.processor_seconds / to.dp) / (before.processor_seconds / from.dp);
    state.counters["memory"] = after.peak_bytes / before.peak_bytes;
    if (from.jobs != to.jobs && before.digest != after.digest) {
      state.SkipWithError("the digests differ");
    }
  }
}

void once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(whole_run, hpz_2048_on_64, {})->Apply(once);
BENCHMARK_CAPTURE(whole_run, hpz_2048, {.dp = 2048})->Apply(once);
BENCHMARK_CAPTURE(whole_run, hpz_small_parameter_on_16384,
                  {.file = "regressions/hpz_small_parameter.yaml", .dp = 16384})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, 64_to_2048_ranks, {}, {.dp = 2048})->Apply(once);
BENCHMARK_CAPTURE(growth, ten_times_the_steps, {}, {.times_the_steps = 10})->Apply(once);
BENCHMARK_CAPTURE(growth, ten_times_the_layers, {}, {.times_the_layers = 10})->Apply(once);
BENCHMARK_CAPTURE(growth, two_jobs_to_one, {.dp = 2048}, {.dp = 2048, .jobs = 1})->Apply(once);

}  // namespace
}  // namespace shardsim::harness

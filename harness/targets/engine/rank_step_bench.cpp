// The processor time of one simulated rank's step, beside a plain unsharded step of the same model.
// Run from the repository's root.
#include <benchmark/benchmark.h>
#include <torch/optim/adamw.h>

#include <ctime>

#include "harness/targets/engine/engine_executor.h"
#include "scenarios/models/model.h"
#include "support/formats/document.h"

namespace shardsim::harness {
namespace {

template <typename Work>
double processor_seconds(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// Forward, backward and AdamW on one thread.
double plain_step_seconds(const Scenario& scenario, bool stock_operators) {
  constexpr int steps = 1000;
  models::compute_on_this_thread_only();
  const models::Weights weights = models::initial_weights(scenario.job.model, scenario.job.seed);
  models::Model model = models::build_model(scenario.job.model, &weights);
  model.stock_operators = stock_operators;
  torch::optim::AdamW optimizer(model.parameters);
  const auto train = [&] {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      models::loss_of(scenario.job.model, model, scenario.job.batch(step, 0)).backward();
      optimizer.step();
    }
  };
  train();  // Warms up.
  return processor_seconds(train) / steps;
}

// The whole run counts: starting the ranks, the reference and every check.
void rank_step(benchmark::State& state) {
  const Scenario scenario =
      scenarios::parse_scenario(formats::read_document("scenarios/examples/hpz_2048.yaml"),
                                {.dp = static_cast<int>(state.range(0))});
  const double plain_seconds = plain_step_seconds(scenario, /*stock_operators=*/false);
  const double stock_seconds = plain_step_seconds(scenario, /*stock_operators=*/true);
  double seconds = 0;
  double rank_steps = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    Report report;
    seconds += processor_seconds([&] { report = run_scenario(scenario, {.jobs = 2}); });
    if (report.verdict() != Verdict::pass) state.SkipWithError("the scenario failed");
    rank_steps += static_cast<double>(report.steps.size()) * scenario.job.dp();
  }
  state.counters["plain_ms"] = 1e3 * plain_seconds;
  state.counters["rank_step_ms"] = 1e3 * seconds / rank_steps;
  state.counters["ratio"] = seconds / rank_steps / plain_seconds;
  state.counters["ratio_to_stock"] = seconds / rank_steps / stock_seconds;
}

BENCHMARK(rank_step)->ArgName("dp")->Arg(64)->Arg(2048)->Iterations(1)->UseRealTime()->Unit(
    benchmark::kSecond);

}  // namespace
}  // namespace shardsim::harness

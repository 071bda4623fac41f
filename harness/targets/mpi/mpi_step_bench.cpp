// mpirun -n DP mpi_step_bench SCENARIO
//
// Trains the scenario's model on real processes, with no checks. Each prints, as JSON, the seconds
// of every step and its peak memory. ci/compare runs it beside DeepSpeed.
#include <sys/resource.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "engine/engine.h"
#include "engine/mpi/mpi_platform.h"
#include "scenarios/models/model.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"

namespace shardsim {
namespace {

int64_t peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return 1024 * usage.ru_maxrss;
}

nlohmann::json train(const scenarios::Scenario& scenario, const Platform& platform) {
  const int64_t idle_bytes = peak_bytes();
  const int rank = platform.communicator.rank();
  scenarios::Job job = scenario.job;
  models::compute_on_this_thread_only();
  models::Model model = models::empty_model();
  Engine engine(model.module, job.config, platform);
  {
    const auto weights =
        rank == 0 ? models::initial_weights(job.model, job.seed) : models::Weights();
    models::grow_model(model, job.model, rank == 0 ? &weights : nullptr,
                       [&] { engine.synchronise(); });
  }

  std::vector<double> seconds;
  for (; job.step < scenario.program.at(0).count; job.advance(1)) {
    const auto start = std::chrono::steady_clock::now();
    engine.forward_backward([&] { return models::loss_of(job.model, model, job.batch(0, rank)); });
    if (engine.step().skipped) throw std::runtime_error("a step was skipped");
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return {{"seconds", seconds}, {"idle_bytes", idle_bytes}, {"peak_bytes", peak_bytes()}};
}

}  // namespace
}  // namespace shardsim

int main(int argc, char** argv) try {
  using namespace shardsim;
  if (argc != 2) throw std::invalid_argument("expected one argument: a scenario");
  const MpiPlatform process;
  const auto scenario = scenarios::parse_scenario(formats::read_document(argv[1]));
  std::cout << train(scenario, process.platform()).dump() + "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

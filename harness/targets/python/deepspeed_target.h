#pragma once

#include <deque>
#include <memory>

#include "harness/exporter.h"
#include "harness/observations/recorder.h"
#include "harness/target.h"
#include "harness/targets/python/process_job.h"
#include "scenarios/scenario.h"

namespace shardsim::harness::python {

struct DeepSpeedOptions {
  int jobs = 1;
  std::vector<int> real_ranks;  // Empty for all.
  bool observes = true;         // Otherwise it shows no values.
  Tick tick = [] {};
  bool only_initializes = false;  // So what it could not train with is no obstacle.
};

// DeepSpeed on the simulator. As in a user's script, the model is built and changed first, and the
// engine is made when an operation needs it. A restart runs that script again, and then loads.
class DeepSpeedTarget final : public Target {
 public:
  // The host and the scenario, which has been adapted, must outlive it.
  DeepSpeedTarget(ForkServer& host, const Scenario& scenario, DeepSpeedOptions options);
  DeepSpeedTarget(const DeepSpeedTarget&) = delete;
  DeepSpeedTarget& operator=(const DeepSpeedTarget&) = delete;
  ~DeepSpeedTarget() override;

  Observation start(const models::Weights& weights) override;
  std::optional<Observation> prepare(const Operation& next) override;
  Observation train(UseListener& listener) override;
  Observation evaluate(int64_t pass, UseListener& listener) override;
  Observation change(int64_t position, const models::Plan& plan,
                     const models::Weights& values) override;
  Observation export_to(const std::filesystem::path& folder) override;
  Observation save(const std::string& tag) override;
  Observation stop() override;
  Observation restart(const Operation& operation) override;
  Observation inspect(const std::string& tag) override;

  bool used_quantizer() const { return used_quantizer_; }

 private:
  // What a rank is told to do. It may ask for `values`, by its place among the orders in this one.
  struct Order {
    Json fields;
    bool shows_state = true;
    std::vector<std::map<std::string, std::vector<float>>> values{1};
    std::function<Json(int rank)> batches;
  };

  void launch(bool disturbed);
  Observation load(const std::string& tag, int hpz, bool disturbed);
  Observation carry_out(const Order& order, UseListener* listener = nullptr);
  void hear(const Order& order, int rank, const Message& message, const Channel& channel);

  ForkServer& host_;
  const Scenario& scenario_;
  DeepSpeedOptions options_;
  std::filesystem::path folder_;
  Job job_;
  Exporter exporter_;
  sim::Injector injector_;
  std::optional<int64_t> step_left_;  // While a restart is under way.

  std::vector<Order> script_;  // All that came before the engine.
  bool has_engine_ = false;
  bool used_quantizer_ = false;
  std::map<std::string, int64_t> saved_;  // The step of each tag, by which faults are aimed.
  Json position_;                         // In the data, as the last load gave it.
  std::map<std::string, std::vector<float>> exported_;

  const sim::MemoryUsage no_memory_;
  Recording recording_;
  std::deque<Recorder> recorders_;
  std::optional<ProcessJob> processes_;
};

}  // namespace shardsim::harness::python

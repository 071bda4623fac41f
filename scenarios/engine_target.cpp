#include <malloc.h>

#include <deque>
#include <optional>
#include <system_error>

#include "engine/engine.h"
#include "formats/file.h"
#include "models/hugging_face.h"
#include "models/model.h"
#include "scenarios/recorder.h"
#include "scenarios/target.h"

namespace shardsim::scenarios {
namespace {

constexpr int64_t large_rank_bytes = int64_t{16} << 20;

sim::Cluster make_cluster(const Scenario& scenario, int jobs) {
  try {
    return sim::Cluster({.topology = scenario.topology, .jobs = jobs, .seed = scenario.seed});
  } catch (const std::system_error& error) {
    throw formats::InputError(scenario.dp_location, error.what());
  }
}

class EngineTarget final : public Target {
 public:
  EngineTarget(const Scenario& scenario, EngineTargetOptions options)
      : scenario_(scenario),
        options_(std::move(options)),
        cluster_(make_cluster(scenario, options_.jobs)),
        recording_(scenario) {
    for (int rank = 0; rank < scenario.dp(); ++rank)
      ranks_.emplace_back(rank, cluster_, recording_);
  }

  Observation start(const models::Weights& weights) override {
    return observe(nullptr, [&](Rank& rank, Platform platform) {
      models::compute_on_this_thread_only();
      rank.model = models::build_model(scenario_.model, rank.index == 0 ? &weights : nullptr);
      platform.observer = &rank.recorder;
      rank.engine.emplace(rank.model.module, scenario_.config, options_.wrap(platform));
    });
  }

  Observation train(int64_t step, UseListener& listener) override {
    return observe(&listener, [&](Rank& rank, const Platform& /*platform*/) {
      RankObservation& observed = rank.recorder.observation();
      for (int i = 0; i < scenario_.config.accumulation_steps; ++i) {
        const models::Batch batch = scenario_.batch(step, i, rank.index);
        observed.losses.push_back(
            rank.engine->forward_backward([&] { return loss_of(rank, batch); }));
      }
      const StepResult result = rank.engine->step();
      observed.summary = {result.loss, result.gradient_norm, result.skipped};
    });
  }

  Observation evaluate(int64_t step, int64_t pass, UseListener& listener) override {
    return observe(&listener, [&](Rank& rank, const Platform& /*platform*/) {
      rank.engine->evaluate([&] {
        const at::Tensor loss = loss_of(rank, scenario_.batch(step, pass, rank.index));
        rank.recorder.observation().losses.push_back(loss.item<double>());
      });
    });
  }

  // One parameter at a time, so that no rank holds the whole model.
  Observation export_to(const std::filesystem::path& folder) override {
    std::vector<formats::SafetensorsWriter::Entry> entries;
    for (const auto& parameter : scenario_.parameters())
      entries.push_back({parameter.name, parameter.shape});
    formats::SafetensorsWriter writer(folder / models::weights_file, std::move(entries));
    std::exception_ptr write_error;  // The user's to fix, and so not a finding.

    Observation observation = observe(nullptr, [&](Rank& rank, const Platform& /*platform*/) {
      for (const at::Tensor& tensor : rank.model.parameters) {
        rank.engine->with_gathered({tensor}, [&] {
          if (rank.index != 0 || write_error) return;
          try {
            writer.append(std::span(tensor.const_data_ptr<float>(), tensor.numel()));
          } catch (const formats::InputError&) {
            write_error = std::current_exception();
          }
        });
      }
    });
    if (write_error) std::rethrow_exception(write_error);
    if (observation.incidents.empty()) {
      writer.commit();
      formats::write_text(folder / models::config_file, models::config_json_of(scenario_.model));
    }
    return observation;
  }

  Observation stop() override {
    return observe(nullptr, [](Rank& rank, const Platform& /*platform*/) {
      rank.engine.reset();
      rank.model = {};
    });
  }

 private:
  struct Rank {
    Rank(int index, sim::Cluster& cluster, Recording& recording)
        : index(index), recorder(index, cluster, recording) {}

    int index;
    Recorder recorder;
    models::Model model;
    std::optional<Engine> engine;
  };

  at::Tensor loss_of(const Rank& rank, const models::Batch& batch) const {
    at::Tensor loss = rank.model.loss(batch);
    options_.tick();
    return loss;
  }

  Observation observe(UseListener* listener,
                      const std::function<void(Rank&, const Platform&)>& task) {
    const size_t parameters = scenario_.parameters().size();
    Observation& observation = recording_.observation = {};
    observation.ranks.resize(scenario_.dp());
    observation.state.weights.resize(parameters);
    observation.state.optimizer.resize(parameters);
    observation.gradients.resize(parameters);
    recording_.listener = listener;

    sim::Outcome outcome = cluster_.run(
        [&](const Platform& platform) { task(ranks_[platform.communicator.rank()], platform); });
    observation.incidents = std::move(outcome.incidents);
    observation.traffic = outcome.traffic;
    observation.collectives = outcome.collectives;
    for (int rank = 0; rank < scenario_.dp(); ++rank)
      observation.ranks[rank].memory = cluster_.memory_usage(rank);
    // glibc keeps what a thread frees for that thread, and the checks need it on another.
    if (observation.ranks[0].memory.peak_bytes > large_rank_bytes) malloc_trim(0);
    return std::move(observation);
  }

  const Scenario& scenario_;
  EngineTargetOptions options_;
  sim::Cluster cluster_;
  Recording recording_;
  std::deque<Rank> ranks_;
};

}  // namespace

std::unique_ptr<Target> make_engine_target(const Scenario& scenario, EngineTargetOptions options) {
  return std::make_unique<EngineTarget>(scenario, std::move(options));
}

}  // namespace shardsim::scenarios

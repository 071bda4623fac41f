#include "harness/targets/mpi/lockstep.h"

#include <condition_variable>
#include <future>
#include <nlohmann/json.hpp>

namespace shardsim::harness::validation {
namespace {

using Json = nlohmann::ordered_json;

struct Turn {
  bool is(Activity other_activity, std::string_view other_tag, const Job& other) const {
    return activity == other_activity && tag == other_tag && job.dp() == other.dp() &&
           job.step == other.step && job.parameters().size() == other.parameters().size();
  }

  Activity activity;
  std::string_view tag;
  const Job& job;
  const Observation& observed;
  Seconds took{};
};

// Passes between the simulated run's thread and the real one's.
class Handoff {
 public:
  // Returns once the other side is done with it.
  void offer(const Turn& turn) {
    std::unique_lock lock(mutex_);
    turn_ = &turn;
    changed_.notify_all();
    changed_.wait(lock, [&] { return turn_ == nullptr || dropped_; });
    turn_ = nullptr;
  }

  // Gives back the last, and waits for the next. Null once either side has ended.
  const Turn* take() {
    std::unique_lock lock(mutex_);
    if (std::exchange(has_taken_, true)) turn_ = nullptr;
    changed_.notify_all();
    changed_.wait(lock, [&] { return turn_ != nullptr || dropped_; });
    return dropped_ ? nullptr : turn_;
  }

  void drop() {
    const std::scoped_lock lock(mutex_);
    dropped_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  const Turn* turn_ = nullptr;
  bool has_taken_ = false;
  bool dropped_ = false;
};

// A pool whose operations each go through a function.
class ObservedRanks final : public RankPool {
 public:
  using Tap =
      std::function<Observation(const Command&, const Job&, const std::function<Observation()>&)>;

  ObservedRanks(std::unique_ptr<RankPool> pool, Tap tap)
      : pool_(std::move(pool)), tap_(std::move(tap)) {}

  Storage& storage() override { return pool_->storage(); }
  void launch(const Job& job, const formats::Location& dp_location) override {
    pool_->launch(job, dp_location);
  }
  Observation carry_out(const Command& command, const Job& job, const CommandData& data,
                        UseListener* listener) override {
    return tap_(command, job, [&] { return pool_->carry_out(command, job, data, listener); });
  }

 private:
  std::unique_ptr<RankPool> pool_;
  Tap tap_;
};

Report run(Side& side, ObservedRanks::Tap tap) {
  auto pool = std::make_unique<ObservedRanks>(std::move(side.pool), std::move(tap));
  return run_scenario(side.scenario, *make_engine_executor(side.scenario, std::move(pool)),
                      side.options);
}

constexpr const char* ended_early = "the real run ended before the simulated one";
constexpr const char* went_on =
    "the real run went on to an operation that the simulated one did not";

// The simulated side offers its turns from a thread of its own, and the real one takes them.
Validation take_turns(const std::function<Report(Handoff&)>& simulated,
                      const std::function<Report(Handoff&, Comparison&)>& real,
                      bool is_on_other_device = false) {
  Handoff handoff;
  using Holder = std::unique_ptr<Handoff, decltype([](Handoff* held) { held->drop(); })>;
  std::future<Report> leader = std::async(std::launch::async, [&] {
    const Holder holder(&handoff);
    return simulated(handoff);
  });

  Validation validation{.comparison = Comparison(is_on_other_device)};
  Comparison& comparison = validation.comparison;
  {
    const Holder holder(&handoff);
    validation.real = real(handoff, comparison);
    if (handoff.take() != nullptr) comparison.part(validation.real.results.step, ended_early);
  }
  validation.simulated = leader.get();
  if (!comparison.rounding() && validation.simulated.digest != validation.real.digest) {
    comparison.part(validation.real.results.step, "the digests differ");
  }
  comparison.excuse(validation.real.results.undecided);
  comparison.excuse(validation.simulated.results.undecided);
  return validation;
}

Json to_json(const std::optional<Difference>& difference) {
  if (!difference) return nullptr;
  return {{"step", difference->step},
          {"rank", difference->rank ? Json(*difference->rank) : Json()},
          {"parameter", difference->parameter.empty() ? Json() : Json(difference->parameter)},
          {"message", difference->message}};
}

}  // namespace

Verdict Validation::verdict() const {
  const auto either = [&](Verdict which) {
    return simulated.verdict() == which || real.verdict() == which;
  };
  if (comparison.difference() || either(Verdict::fail)) return Verdict::fail;
  return either(Verdict::inconclusive) || !comparison.undecided().empty() ? Verdict::inconclusive
                                                                          : Verdict::pass;
}

Validation run_in_lockstep(Side simulated, Side real, const OnSimulated& on_simulated) {
  const auto lead = [&](Handoff& handoff) {
    return run(simulated, [&](const Command& command, const Job& job, const auto& carry_out) {
      const auto begin = std::chrono::steady_clock::now();
      Observation observed = carry_out();
      handoff.offer(
          {command.activity, command.tag, job, observed, std::chrono::steady_clock::now() - begin});
      return observed;
    });
  };
  return take_turns(lead, [&](Handoff& handoff, Comparison& comparison) {
    return run(real, [&](const Command& command, const Job& job, const auto& carry_out) {
      const Turn* turn = handoff.take();
      const bool keeps_step = turn != nullptr && turn->is(command.activity, command.tag, job);
      if (!keeps_step) comparison.part(job.step, went_on);
      if (on_simulated) {
        on_simulated(keeps_step ? turn->observed : Observation(),
                     keeps_step ? turn->took : Seconds());
      }
      Observation observed = carry_out();
      if (keeps_step) comparison.add(job, turn->observed, observed);
      return observed;
    });
  });
}

Validation run_in_lockstep(const ObservedRun& simulated, const ObservedRun& real,
                           bool is_on_other_device) {
  const auto lead = [&](Handoff& handoff) {
    return simulated([&](const Job& job, const Observation& observed) {
      handoff.offer({observed.activity, "", job, observed});
    });
  };
  const auto follow = [&](Handoff& handoff, Comparison& comparison) {
    const Turn* turn = handoff.take();
    Report report = real([&](const Job& job, const Observation& observed) {
      if (turn == nullptr || !turn->is(observed.activity, "", job)) {
        comparison.part(job.step, went_on);
      } else {
        comparison.add(job, turn->observed, observed);
      }
      turn = handoff.take();
    });
    if (turn != nullptr) comparison.part(report.results.step, ended_early);
    return report;
  };
  return take_turns(lead, follow, is_on_other_device);
}

Json to_json(const Validation& validation) {
  const Comparison& comparison = validation.comparison;
  return {
      {"format", 1},
      {"scenario", validation.real.scenario},
      {"verdict", name_of(validation.verdict())},
      {"difference", to_json(comparison.difference())},
      {"rounding", to_json(comparison.rounding())},
      {"compared", {{"collectives", comparison.collectives()}, {"values", comparison.values()}}},
      {"notes",
       comparison.undecided().empty() ? Json::array() : Json::array({comparison.undecided()})},
      {"simulated", to_json(validation.simulated)},
      {"real", to_json(validation.real)}};
}

}  // namespace shardsim::harness::validation

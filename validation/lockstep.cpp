#include "validation/lockstep.h"

#include <condition_variable>
#include <future>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace shardsim::validation {
namespace {

using Json = nlohmann::ordered_json;
using scenarios::Job;
using scenarios::Observation;
using scenarios::Order;
using scenarios::Verdict;

struct Turn {
  const Order& order;
  const Job& job;
  const Observation& observed;
  Seconds took;
};

// Passes between the simulated run's thread and the real one's.
class Baton {
 public:
  // Returns once the other side is done with it.
  void offer(const Turn& turn) {
    std::unique_lock lock(mutex_);
    turn_ = &turn;
    changed_.notify_all();
    changed_.wait(lock, [&] { return turn_ == nullptr || dropped_; });
    turn_ = nullptr;
  }

  // Null once either side has ended.
  const Turn* take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turn_ != nullptr || dropped_; });
    return dropped_ ? nullptr : turn_;
  }

  void give_back() {
    const std::scoped_lock lock(mutex_);
    turn_ = nullptr;
    changed_.notify_all();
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
  bool dropped_ = false;
};

// A site whose operations each go through a function.
class TappedSite final : public scenarios::Site {
 public:
  using Tap =
      std::function<Observation(const Order&, const Job&, const std::function<Observation()>&)>;

  TappedSite(std::unique_ptr<Site> site, Tap tap) : site_(std::move(site)), tap_(std::move(tap)) {}

  Storage& storage() override { return site_->storage(); }
  void launch(const Job& job, const formats::Location& dp_location) override {
    site_->launch(job, dp_location);
  }
  Observation carry_out(const Order& order, const Job& job, const scenarios::Supplies& supplies,
                        scenarios::UseListener* listener) override {
    return tap_(order, job, [&] { return site_->carry_out(order, job, supplies, listener); });
  }

 private:
  std::unique_ptr<Site> site_;
  Tap tap_;
};

scenarios::Report run(Side& side, TappedSite::Tap tap) {
  auto site = std::make_unique<TappedSite>(std::move(side.site), std::move(tap));
  return run_scenario(side.scenario, *make_engine_target(side.scenario, std::move(site)),
                      side.options);
}

bool is_the_same(const Turn& turn, const Order& order, const Job& job) {
  return turn.order.kind == order.kind && turn.order.tag == order.tag &&
         turn.job.dp() == job.dp() && turn.job.step == job.step &&
         turn.job.parameters().size() == job.parameters().size();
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

Validation run_in_lockstep(Side simulated, Side real, const Forecast& forecast) {
  Baton baton;
  using Holder = std::unique_ptr<Baton, decltype([](Baton* held) { held->drop(); })>;
  std::future<scenarios::Report> leader = std::async(std::launch::async, [&] {
    const Holder holder(&baton);
    return run(simulated, [&](const Order& order, const Job& job, const auto& carry_out) {
      const auto begin = std::chrono::steady_clock::now();
      Observation observed = carry_out();
      baton.offer({order, job, observed, std::chrono::steady_clock::now() - begin});
      return observed;
    });
  });

  Validation validation;
  Comparison& comparison = validation.comparison;
  {
    const Holder holder(&baton);
    validation.real = run(real, [&](const Order& order, const Job& job, const auto& carry_out) {
      const Turn* turn = baton.take();
      const bool keeps_step = turn != nullptr && is_the_same(*turn, order, job);
      if (!keeps_step) {
        comparison.part(job.step,
                        "the real run went on to an operation that the simulated one did not");
      }
      if (forecast) {
        forecast(keeps_step ? turn->observed : Observation(), keeps_step ? turn->took : Seconds());
      }
      Observation observed = carry_out();
      if (keeps_step) comparison.add(job, turn->observed, observed);
      baton.give_back();
      return observed;
    });
    if (const Turn* turn = baton.take()) {
      comparison.part(turn->job.step, "the real run ended before the simulated one");
    }
  }
  validation.simulated = leader.get();
  if (!comparison.rounding() && validation.simulated.digest != validation.real.digest) {
    comparison.part(validation.real.ledger.step, "the digests differ");
  }
  return validation;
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

}  // namespace shardsim::validation

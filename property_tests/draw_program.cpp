#include <map>

#include "property_tests/draw.h"
#include "scenarios/operation_kind.h"
#include "sim/faults/fault.h"
#include "support/named.h"

namespace shardsim::fuzz {
namespace {

using scenarios::OperationKind;
using sim::Promise;

class ProgramDrawer {
 public:
  explicit ProgramDrawer(const Draft& draft)
      : draft_(draft),
        sampler_{.between = between,
                 .hpz_for = draft.holds_config ? nullptr : draw_hpz,
                 .parameters = draft.parameters,
                 .is_language_model = draft.is_language_model,
                 .dp_unit = draft.for_deepspeed  ? 0
                            : draft.holds_config ? draft.hpz
                                                 : 1,
                 .now = {.dp = draft.dp}} {}

  void draw(Json& scenario) {
    const Features& features = draft_.features;
    const bool may_operate = features.surgery || draft_.is_language_model;
    if (draft_.for_deepspeed && may_operate) prepare_model();
    for (int64_t left = between(1, draft_.is_short ? 1 : 5); left > 0; --left) {
      const int64_t choice = between(0, 5);
      if (choice <= (draft_.for_deepspeed ? 0 : 1) && may_operate) {
        surgery();
      } else if (choice <= 3 && choice >= 2 && features.checkpoints) {
        checkpoint();
      } else if (choice == 4 && one_in(2)) {
        look();
      } else {
        train(draft_.is_short ? 1 : argument_of("train").get<int64_t>());
      }
    }
    train(1);
    // A fault then has an older checkpoint to spoil, and a restart one to fall back on.
    if (features.faults && !saved_.empty() && !draft_.is_short && one_in(2)) save();
    if (one_in(5)) look();
    if (features.faults) add_faults(scenario);
    scenario["program"] = program_;
  }

 private:
  // Where a fault can be aimed.
  struct Place {
    int dp = 1;
    int64_t step = 0;
    std::string operation;
  };

  Json argument_of(std::string_view operation) {
    return named(scenarios::operation_kinds(), operation).argument.draw(sampler_);
  }

  void add(const std::string& operation) { add(operation, argument_of(operation)); }

  void add(const std::string& operation, const Json& argument) {
    program_.push_back({{operation, argument}});
    places_.push_back({now_.dp, now_.step, operation});
  }

  void train(int64_t steps) {
    add("train", steps);
    places_.back().step += between(0, steps - 1);
    now_.step += steps;
  }

  void look() { add(one_in(2) && now_.is_exportable ? "export" : "evaluate"); }

  // DeepSpeed can change more than values only before its engine exists.
  void prepare_model() {
    for (int64_t left = between(0, draft_.is_language_model ? 3 : 1);
         left > 0 && !now_.has_adapters; --left) {
      change(/*has_engine=*/false);
    }
  }

  void surgery() {
    change(/*has_engine=*/true);
    if (draft_.features.checkpoints && one_in(3)) checkpoint();
  }

  void change(bool has_engine) {
    std::vector<const OperationKind*> choices;
    for (const OperationKind& kind : scenarios::operation_kinds()) {
      if (draft_.for_deepspeed && kind.changes_only_values != has_engine) continue;
      choices.insert(choices.end(), kind.weight(sampler_), &kind);
    }
    const OperationKind& kind = *one_of(choices);
    add(std::string(kind.opposite.empty() ? kind.name : one_of({kind.name, kind.opposite})));
  }

  void save() {
    newest_ = argument_of("save");
    add("save", newest_);
    saved_[newest_] = now_;
    sampler_.tags.clear();
    for (const auto& [tag, position] : saved_) sampler_.tags.push_back(tag);
  }

  void checkpoint() {
    if (saved_.empty() || !one_in(3)) {
      save();
      if (one_in(2)) return;
    }
    const Json restart = argument_of("restart");
    const int dp = restart.value("dp", now_.dp);
    now_ = saved_.at(restart.value("from", newest_));
    now_.dp = dp;
    add("restart", restart);
  }

  void add_faults(Json& scenario) {
    for (int64_t left = one_of({1, 1, 2}); left > 0; --left) {
      const sim::FaultKind kind = one_of(sim::fault_kinds());
      const std::optional<Json> fault = aim(kind);
      if (!fault || (kind.promise == Promise::none && scenario.contains("faults"))) continue;
      scenario["faults"].push_back(*fault);
      if (kind.promise == Promise::none) {
        scenario["expect"]["finding"] = kind.noticed_by;
        return;
      }
    }
    if (scenario.contains("faults") && !saved_.empty() && !draft_.is_short && !one_in(4)) {
      // After a stop it may get any checkpoint, so nothing but training is sure to suit.
      program_.push_back({{"restart", Json::object()}});
      program_.push_back({{"train", 1}});
    }
  }

  std::optional<Json> aim(const sim::FaultKind& kind) const {
    const bool on_disk = kind.affects_only_files() ||
                         (kind.promise == Promise::stop && !saved_.empty() && one_in(2));
    std::vector<Place> places = places_;
    std::erase_if(places, [&](const Place& place) {
      if (!on_disk) return place.operation != "train";
      const bool only_writes = kind.affects_only_files() && !kind.can_fire_at(sim::Call::open);
      return place.operation != "save" && (place.operation != "restart" || only_writes);
    });
    const bool needs_disk = on_disk || kind.needs_disk();
    if (places.empty() || (needs_disk && draft_.for_deepspeed)) return std::nullopt;
    if (kind.promise == Promise::skipped_step && !draft_.survives_overflows) return std::nullopt;
    const Place place = one_of(places);
    Json fault{{"kind", kind.name},
               {"rank", one_in(3) ? 0 : between(0, place.dp - 1)},
               {"step", place.step}};
    if (!kind.drawn_at.empty()) {
      fault["at"] = kind.drawn_at;
    } else if (kind.promise != Promise::none && kind.promise != Promise::skipped_step &&
               !draft_.for_deepspeed && one_in(2)) {
      fault["at"] = between(0, 30);
    } else if (on_disk) {
      fault["at"] = place.operation == "save" ? "save" : "load";
    } else {
      fault["at"] = kind.promise == Promise::stop
                        ? one_of({"forward", "backward", "optimizer", "all_gather", "all_reduce"})
                        : one_of({"forward", "backward"});
    }
    return fault;
  }

  const Draft& draft_;
  Json program_ = Json::array();
  std::vector<Place> places_;
  scenarios::Sampler sampler_;
  scenarios::Sampler::Position& now_ = sampler_.now;
  std::map<std::string, scenarios::Sampler::Position> saved_;
  std::string newest_;
};

}  // namespace

void draw_program(const Draft& draft, Json& scenario) {
  scenario["program"] = Json::array();
  ProgramDrawer(draft).draw(scenario);
}

}  // namespace shardsim::fuzz

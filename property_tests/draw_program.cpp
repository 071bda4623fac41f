#include <map>

#include "property_tests/draft.h"
#include "sim/faults/fault.h"

namespace shardsim::fuzz {
namespace {

using sim::FaultKind;

Json lora() {
  Json keys{{"r", between(1, 2)}};
  if (!one_in(3)) {
    keys["target_modules"] = one_of<Json>({"all-linear", Json::array({"embed_tokens", "down_proj"}),
                                           Json::array({"lm_head", "k_proj"})});
  }
  if (one_in(2)) {
    keys["modules_to_save"] =
        Json::array({one_of({"lm_head", "lm_head", "embed_tokens", "norm", "mlp.up_proj"})});
  }
  if (one_in(4)) keys["bias"] = one_of({"all", "lora_only"});
  if (one_in(4)) keys["lora_dropout"] = 0.3;
  if (one_in(2)) keys["init_lora_weights"] = false;
  for (const char* key : {"use_dora", "use_rslora", "ensure_weight_tying"}) {
    if (one_in(4)) keys[key] = true;
  }
  return keys;
}

class ProgramDrawer {
 public:
  explicit ProgramDrawer(const Draft& draft) : draft_(draft), now_{.dp = draft.dp} {}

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
        train(draft_.is_short ? 1 : between(1, 2));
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
  // What later operations have to suit.
  struct Position {
    int dp = 1;
    int64_t step = 0;
    bool has_adapters = false;
    // PEFT has no way to store an adapter on a head that was untied since its base.
    bool is_exportable = true;
  };

  // Where a fault can be aimed.
  struct Place {
    int dp = 1;
    int64_t step = 0;
    std::string operation;
  };

  void add(const std::string& operation, const Json& argument) {
    program_.push_back({{operation, argument}});
    places_.push_back({now_.dp, now_.step, operation});
  }

  void train(int64_t steps) {
    add("train", steps);
    places_.back().step += between(0, steps - 1);
    now_.step += steps;
  }

  void look() {
    if (one_in(2) && now_.is_exportable) {
      add("export", "m");
    } else {
      add("evaluate", 1);
    }
  }

  // DeepSpeed can change a model's structure only before its engine exists.
  void prepare_model() {
    for (int64_t left = between(0, draft_.is_language_model ? 3 : 1);
         left > 0 && !now_.has_adapters; --left) {
      change(between(2, draft_.is_language_model ? 7 : 2));
    }
  }

  void surgery() {
    change(draft_.for_deepspeed ? 0 : between(0, draft_.is_language_model ? 7 : 2));
    if (draft_.features.checkpoints && one_in(3)) checkpoint();
  }

  void change(int64_t choice) {
    if (choice <= 1) {
      add("edit", {{"parameter", one_of(draft_.parameters)},
                   {"fill", one_of({0.3, -0.5})},
                   {"rank", between(0, now_.dp - 1)}});
    } else if (choice == 2) {
      const char* operation = one_of({"freeze", "unfreeze"});
      add(operation, Json::array({one_of(draft_.parameters)}));
    } else if (now_.has_adapters) {
      add("merge_lora", Json::object());
      now_ = {now_.dp, now_.step};
    } else if (choice == 3) {
      add("resize_embeddings", between(2, 16));
    } else if (choice == 4) {
      add("rebuild_head", Json::object());
    } else {
      const Json keys = lora();
      add("add_lora", keys);
      now_.has_adapters = true;
      now_.is_exportable =
          keys.value("target_modules", Json()).dump().find("lm_head") == std::string::npos;
    }
  }

  void save() {
    newest_ = one_of({"a", "b"});
    add("save", newest_);
    saved_[newest_] = now_;
  }

  void checkpoint() {
    if (saved_.empty() || !one_in(3)) {
      save();
      if (one_in(2)) return;
    }
    Json restart = Json::object();
    if (one_in(4)) {
      restart["from"] = std::next(saved_.begin(), between(0, std::ssize(saved_) - 1))->first;
    }
    const int unit = draft_.holds_config ? draft_.hpz : 1;
    const int dp =
        draft_.for_deepspeed || one_in(2)
            ? now_.dp
            : unit * static_cast<int>(between(1, (draft_.is_language_model ? 4 : 8) / unit + 1));
    if (dp != now_.dp) restart["dp"] = dp;
    if (!draft_.holds_config && one_in(4)) restart["hpz"] = draw_hpz(dp);
    now_ = saved_.at(restart.value("from", newest_));
    now_.dp = dp;
    add("restart", restart);
  }

  void add_faults(Json& scenario) {
    for (int64_t left = one_of({1, 1, 2}); left > 0; --left) {
      const auto kind = static_cast<FaultKind>(between(0, std::ssize(sim::fault_names) - 1));
      const std::optional<Json> fault = aim(kind);
      if (!fault || (is_silent(kind) && scenario.contains("faults"))) continue;
      scenario["faults"].push_back(*fault);
      if (is_silent(kind)) {
        scenario["expect"]["finding"] = kind == FaultKind::bit_flip ? "weights" : "collectives";
        return;
      }
    }
    if (scenario.contains("faults") && !saved_.empty() && !draft_.is_short && !one_in(4)) {
      // After a stop it may get any checkpoint, so nothing but training is sure to suit.
      program_.push_back({{"restart", Json::object()}});
      program_.push_back({{"train", 1}});
    }
  }

  std::optional<Json> aim(FaultKind kind) const {
    const bool on_disk =
        affects_only_files(kind) || (stops_the_job(kind) && !saved_.empty() && one_in(2));
    std::vector<Place> places = places_;
    std::erase_if(places, [&](const Place& place) {
      if (!on_disk) return place.operation != "train";
      return place.operation != "save" &&
             (place.operation != "restart" || kind == FaultKind::disk_full);
    });
    const bool needs_disk = on_disk || kind == FaultKind::power_loss;
    if (places.empty() || (needs_disk && draft_.for_deepspeed)) return std::nullopt;
    if (kind == FaultKind::nonfinite_gradient && !draft_.survives_overflows) return std::nullopt;
    const Place place = one_of(places);
    Json fault{{"kind", name_of(kind)},
               {"rank", one_in(3) ? 0 : between(0, place.dp - 1)},
               {"step", place.step}};
    if (kind == FaultKind::skip_collective) {
      fault["at"] = "all_reduce";
    } else if (!is_silent(kind) && kind != FaultKind::nonfinite_gradient && !draft_.for_deepspeed &&
               one_in(2)) {
      fault["at"] = between(0, 30);
    } else if (on_disk) {
      fault["at"] = place.operation == "save" ? "save" : "load";
    } else {
      fault["at"] = stops_the_job(kind)
                        ? one_of({"forward", "backward", "optimizer", "all_gather", "all_reduce"})
                        : one_of({"forward", "backward"});
    }
    return fault;
  }

  const Draft& draft_;
  Json program_ = Json::array();
  std::vector<Place> places_;
  Position now_;
  std::map<std::string, Position> saved_;
  std::string newest_;
};

}  // namespace

void draw_program(const Draft& draft, Json& scenario) {
  scenario["program"] = Json::array();
  ProgramDrawer(draft).draw(scenario);
}

}  // namespace shardsim::fuzz

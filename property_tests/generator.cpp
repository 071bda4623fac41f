#include "property_tests/generator.h"

#include <mutex>

#include "property_tests/draw.h"
#include "property_tests/shrinker.h"
#include "scenarios/deepspeed_writer.h"
#include "support/random.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

int draw_dp() {
  const int64_t share = between(1, 1000);
  if (share <= 1) return one_of({2048, 2048, 2053, 3072});
  if (share <= 14) return one_of({256, 256, 257, 264, 288, 512});
  if (share <= 60) return one_of({24, 31, 32, 48, 64, 104});
  if (share <= 250) return static_cast<int>(between(7, 16));
  return one_of({1, 2, 2, 3, 4, 4, 5, 6, 6});
}

// Each rank is a process, which makes a case a hundred times as dear.
int draw_few_ranks() {
  return one_in(12) ? static_cast<int>(between(7, 16)) : one_of({1, 2, 2, 2, 3, 4, 4, 6});
}

void hold_to(const scenarios::TrainingConfig& training, Draft& draft) {
  constexpr int64_t most_rows = 4096;
  const EngineConfig& config = training.engine;
  draft.holds_config = true;
  draft.hpz = config.zero.hpz;
  const int64_t affordable = most_rows / (training.micro_batch_size * config.accumulation_steps);
  const int64_t groups =
      std::min<int64_t>(draft.dp + (one_in(4) ? 2 * draft.hpz : 0), affordable) / draft.hpz;
  draft.dp = draft.hpz * static_cast<int>(std::max<int64_t>(groups, 1));
  draft.features.quantized_weights = config.quantization.weights;
  // At its lowest loss scale, a correct engine stops at an overflow.
  const LossScaleConfig& scale = config.precision.loss_scale;
  draft.survives_overflows = !scale.dynamic || scale.initial > 4 * scale.minimum;
}

Json draw_buffers() {
  Json buffers = Json::array();
  for (int64_t i = between(1, 3); i > 0; --i) {
    buffers.push_back({{"name", concat("buffer", i)},
                       {"shape", one_of({Shape{}, Shape{0}, Shape{2, 3}, Shape{between(1, 40)}})},
                       {"dtype", one_of({"fp32", "bf16", "fp64", "int64", "bool"})}});
  }
  return buffers;
}

// What only our own engine runs.
void draw_engine_paths(const Draft& draft, Json& scenario) {
  if (one_in(4)) scenario["model"]["buffers"] = draw_buffers();
  if (!scenario["model"].contains("sharded_init") && one_in(6)) scenario["model"]["flat"] = true;
  const bool accumulates = scenario["config"].contains("gradient_accumulation_steps");
  for (int64_t left = one_in(accumulates ? 2 : 10) ? between(1, 2) : 0; left > 0; --left)
    scenario["after_micro_batch"].push_back(one_of({"evaluate", "gather", "read_masters"}));
  // Each piece is a collective or a read of its own, so some sizes are crossed only a few times.
  const int64_t size =
      draft.sizes.empty() ? 1 : std::max<int64_t>(std::ranges::max(draft.sizes), 1);
  if (draft.is_short || !one_in(3)) return;
  scenario["limits"] = {{"broadcast_bytes", one_of({size, 2 * size, 4 * size}) + between(0, 1)},
                        {"chunk_bytes", 4 * (between(1, 3) + size / 64)}};
}

Json draw_scenario(const CaseConstraints& constraints) {
  const bool for_deepspeed = constraints.for_deepspeed;
  Draft draft{.dp = for_deepspeed ? draw_few_ranks() : draw_dp(), .for_deepspeed = for_deepspeed};
  draft.dp = constraints.dp.value_or(draft.dp);
  if (for_deepspeed) {
    Features& features = draft.features;
    features.quantized_gradients = false;
    features.quantized_weights = features.quantized_weights && features.narrow_types;
  }
  if (draft.features.hpz) draft.hpz = draw_hpz(draft.dp);
  if (constraints.config) hold_to(*constraints.config, draft);
  draft.is_language_model = draft.dp <= (constraints.config ? 16 : 8) && one_in(6);
  // The cost of a case grows with dp.
  draft.is_short = draft.dp > 64 || (draft.dp > 16 && !one_in(4));

  Json scenario{{"format", 1}};
  scenario["seed"] = between(0, 999);
  scenario["topology"] = {
      {"dp", draft.dp},
      {"ranks_per_node", draft.is_short ? one_of({8, 16, 7}) : one_of({1, 2, 3, 4, 8})}};
  const Json model = draw_model(draft);
  scenario.update(constraints.config ? scenario_keys(*constraints.config)
                                     : Json{{"config", draw_config(draft)}});
  scenario["model"] = model;
  if (draft.is_language_model) scenario["data"] = {{"sequence_length", between(2, 4)}};
  draw_program(draft, scenario);
  if (!for_deepspeed) draw_engine_paths(draft, scenario);
  return scenario;
}

Json sample(const rc::Gen<Json>& generator, uint64_t seed) {
  // RapidCheck keeps the state of a draw in static variables.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return generator(rc::Random(seed), rc::kNominalSize).value();
}

}  // namespace

int draw_hpz(int dp) {
  std::vector<int> divisors;
  for (int hpz = std::min(dp, 2); hpz <= dp; ++hpz) {
    if (dp % hpz == 0) divisors.push_back(hpz);
  }
  return one_of(divisors);
}

rc::Gen<Json> any_scenario(const CaseConstraints& constraints) {
  const auto draw = [constraints] { return draw_scenario(constraints); };
  return rc::gen::shrink(rc::gen::noShrink(rc::gen::exec(draw)), [](const Json& scenario) {
    return rc::seq::map(rc::seq::fromContainer(simplifications(scenario)),
                        [scenario](const Simplification& simplify) {
                          Json simpler = scenario;
                          simplify(simpler);
                          return simpler;
                        });
  });
}

Json generate_case(uint64_t seed, int64_t index, const CaseConstraints& constraints) {
  return sample(any_scenario(constraints), Random(seed).fork(index).next());
}

Json generate_script_case(uint64_t seed, const std::string& framework) {
  return sample(rc::gen::exec([&] { return draw_script(framework); }), seed);
}

Json mutate_script_case(uint64_t seed, const Json& script) {
  return sample(rc::gen::exec([&] { return draw_mutation(script); }), seed);
}

}  // namespace shardsim::fuzz

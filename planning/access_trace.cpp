#include "planning/access_trace.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/engine.h"
#include "planning/sizes.h"
#include "scenarios/models/lora_spec.h"
#include "scenarios/models/model.h"
#include "sim/cluster.h"

namespace shardsim::planning {
namespace {

using Requests = std::vector<std::vector<int>>;

class Listener final : public Observer {
 public:
  explicit Listener(const Inventory& model) : position_of_(model.parameters()) {}

  // Before the pass.
  void meet(const ShardView& shard) {
    numbers_.emplace(shard.name, accesses.positions.size());
    accesses.positions.push_back(position_of_(std::string(shard.name)));
  }

  void on_pin(std::span<const std::string_view> names) override {
    std::vector<int>& request = accesses.requests.emplace_back();
    for (const std::string_view name : names) request.push_back(numbers_.at(std::string(name)));
  }

  void on_shard(const ShardView& shard) override {
    accesses.gets_gradient.push_back(shard.has_gradient);
  }

  AccessTrace accesses;

 private:
  models::Positions position_of_;
  std::unordered_map<std::string, int> numbers_;
};

AccessTrace run_tiny(const Inventory& full, bool recompute) {
  models::CausalLmSpec tiny =
      resized(full.spec, {.hidden = 2, .layers = Sizes::of(full.spec).layers});
  if (full.spec.lora) models::attach_lora(tiny, *full.spec.lora);
  const models::ModelSpec spec = std::move(tiny);
  const models::Weights weights = models::initial_weights(spec, 0);
  const models::Batch batch{.rows = {{0, 1}}};

  Listener listener(full);
  const sim::Outcome outcome = sim::Cluster({}).run([&](Platform platform) {
    platform.observer = &listener;
    models::compute_on_this_thread_only();
    const models::Model model = models::build_model(spec, &weights);
    Engine engine(model.module, {}, platform);
    engine.visit_shards([&](const ShardView& shard) { listener.meet(shard); });
    engine.forward_backward([&] { return models::loss_of(spec, model, batch, recompute); });
    engine.step();
  });
  if (!outcome.incidents.empty()) throw std::runtime_error(outcome.incidents[0].message);
  return std::move(listener.accesses);
}

// A module by itself is fetched apart from each of its adapter's matrices.
Requests requests_of(const Inventory& model, const Inventory::Unit& unit) {
  Requests requests;
  for (const int index : unit.modules) {
    const models::LmModule& module = model.spec.modules[index];

    requests.push_back({module.weight, module.bias});

    if (!module.adapter) continue;
    const models::LmModule::Adapter& adapter = *module.adapter;
    requests.insert(requests.end(), {{adapter.a}, {adapter.b, adapter.bias}, {adapter.magnitude}});
  }
  if (unit.modules.size() > 1) {
    std::vector<int> all;
    for (const std::vector<int>& request : requests)
      all.insert(all.end(), request.begin(), request.end());
    requests = {all};
  }
  for (std::vector<int>& request : requests) {
    std::erase(request, -1);
    std::ranges::sort(request);
  }
  std::erase(requests, std::vector<int>());
  return requests;
}

AccessTrace follow_units(const Inventory& model) {
  AccessTrace accesses{std::vector<int>(model.parameters().size()),
                       std::vector<bool>(model.parameters().size())};
  std::iota(accesses.positions.begin(), accesses.positions.end(), 0);
  Requests backward;
  for (const Inventory::Unit& unit : model.units) {
    for (const std::vector<int>& request : requests_of(model, unit)) {
      accesses.requests.push_back(request);
      if (unit.is_read_in_backward) backward.push_back(request);
      for (const int id : request) accesses.gets_gradient[id] = model.parameters()[id].trainable;
    }
  }
  accesses.requests.emplace_back();
  accesses.requests.insert(accesses.requests.end(), backward.rbegin(), backward.rend());
  accesses.requests.emplace_back();
  return accesses;
}

}  // namespace

AccessTrace trace_accesses(const Inventory& model, bool recompute) {
  return model.native ? run_tiny(model, recompute) : follow_units(model);
}

}  // namespace shardsim::planning

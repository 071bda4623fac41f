#include <cctype>
#include <set>

#include "planning/small_model.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t max_layers = 64;

// One for each role, and first those whose edges no earlier one meets.
std::vector<const models::ParameterSpec*> representatives(const FullSizeJob& job, int64_t most) {
  std::set<std::string> roles;
  std::set<std::tuple<std::string, bool, bool>> kinds;
  std::vector<const models::ParameterSpec*> chosen;
  std::vector<const models::ParameterSpec*> others;
  for (const models::ParameterSpec& parameter : job.model.parameters()) {
    const bool is_new_role = roles.insert(role_of(parameter.name)).second;
    const bool is_odd = parameter.shape.empty() || parameter.numel() == 0;
    if (kinds.emplace(edges_of(job, parameter.numel()).to_string(), parameter.trainable, is_odd)
            .second) {
      chosen.push_back(&parameter);
    } else if (is_new_role) {
      others.push_back(&parameter);
    }
  }
  others.resize(std::clamp<int64_t>(most - std::ssize(chosen), 0, std::ssize(others)));
  chosen.insert(chosen.end(), others.begin(), others.end());
  std::ranges::sort(chosen);
  return chosen;
}

// The least that has as much padding and meets the same edges, or else the most that is allowed.
int64_t smaller_numel(const FullSizeJob& job, int64_t full, int64_t most) {
  const int64_t padding = job.layout_of(full).padding_numel();
  int64_t numel = job.dp() - padding;
  while (numel < full && edges_of(job, numel) != edges_of(job, full) && numel + job.dp() <= most)
    numel += job.dp();
  return std::min(numel, full);
}

std::string layer_name(std::string name) {
  for (char& letter : name)
    letter = std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '_';
  return name;
}

}  // namespace

SmallModel shrink_to_probe(const FullSizeJob& job) {
  const int64_t budget = affordable_numel(job.dp());
  const auto chosen = representatives(job, std::min(max_layers, budget / job.dp() / 4));
  SmallModel small{{{"kind", "probe"}, {"layers", Json::array()}}};
  std::set<std::string> names;
  for (const models::ParameterSpec* full : chosen) {
    const int64_t numel = smaller_numel(job, full->numel(), budget / std::ssize(chosen));
    std::string name = layer_name(full->name);
    while (name.empty() || !names.insert(name).second) name += '_';
    Json layer{{"name", name},
               {"params", {{"w", numel == full->numel() ? full->shape : Shape{numel}}}}};
    if (!full->trainable) layer["frozen"] = true;
    small.model["layers"].push_back(std::move(layer));
    small.parameters.push_back({full, numel});
  }
  small.description =
      concat("its architecture is not built in, so a probe stands for ", chosen.size(), " of its ",
             count_of(std::ssize(job.model.parameters()), "parameter"), ", in one type");
  return small;
}

}  // namespace shardsim::planning

#include "planning/hazards.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

using engine::Layout;

void add_hazards_of_groups(const FullSizeJob& job, std::vector<Hazard>& hazards) {
  const int hpz = job.config().zero.hpz;
  if (job.stated_hpz < job.dp() && job.stated_hpz != hpz) {
    hazards.push_back({"hpz_does_not_divide", concat("DeepSpeed refuses an hpZ of ", job.stated_hpz,
                                                     ", which does not divide dp ", job.dp())});
  }
  int spanning = 0;
  for (int first = 0; first < job.dp(); first += hpz) {
    if (job.topology.node_of(first) != job.topology.node_of(first + hpz - 1)) ++spanning;
  }
  if (spanning == 0) return;
  hazards.push_back({"hpz_spans_nodes",
                     concat("hpZ groups of ", hpz, " ranks span nodes of ",
                            job.topology.ranks_per_node, " (", spanning, " of ", job.dp() / hpz,
                            " do), so gathers of secondary shards cross the network")});
}

void add_hazards_of_shards(const FullSizeJob& job, std::vector<Hazard>& hazards) {
  const auto add = [&](Hazard hazard, bool (*applies)(const Layout&)) {
    for (const models::ParameterSpec& parameter : job.model.parameters()) {
      if (applies(job.layout_of(parameter.numel()))) hazard.parameters.push_back(parameter.name);
    }
    if (!hazard.parameters.empty()) hazards.push_back(std::move(hazard));
  };
  add({"empty_shards", "some ranks hold an empty shard, with only padding"},
      [](const Layout& it) { return it.empty_shards() > 0; });
  add({"empty_secondary_shards", "some ranks of each hpZ group hold an empty secondary shard"},
      [](const Layout& it) { return it.empty_secondary_shards() > 0; });

  int64_t padding = 0;
  for (const auto& parameter : job.model.parameters())
    padding += job.layout_of(parameter.numel()).padding_numel();
  const double percent = 100 * static_cast<double>(padding) /
                         static_cast<double>(std::max<int64_t>(job.model.numel(), 1));
  add({"padding", concat("padding adds over 5% to these, and ", std::fixed,
                         std::setprecision(percent < 0.1 ? 4 : 1), percent, "% (",
                         format_count(padding), " elements) to the model's shards and traffic")},
      [](const Layout& it) { return 20 * it.padding_numel() > it.numel; });
}

std::optional<Hazard> hazard_of(const std::filesystem::path& regression, const FullSizeJob& job,
                                const Estimate& estimate) {
  const formats::Value document = formats::read_document(regression);
  const formats::Value* rule = document.find("hazard");
  if (rule == nullptr) return std::nullopt;
  rule->allow_only({"when", "unless", "effect"});
  Hazard hazard{.kind = "deepspeed_bug",
                .parameters = parameters_where(rule->at("when"), job, estimate),
                .regression = "regressions" / regression.filename()};
  const formats::Value* unless = rule->find("unless");
  if (unless != nullptr && !parameters_where(*unless, job, estimate).empty()) return std::nullopt;
  if (hazard.parameters.empty()) return std::nullopt;

  std::vector<std::string> passing;
  for (const auto& [releases, cause, needs] : scenarios::parse_records(document.at("deepspeed"))) {
    std::ranges::copy(releases, std::back_inserter(cause.empty() ? passing : hazard.releases));
  }
  hazard.message = concat("on DeepSpeed ", join(hazard.releases),
                          passing.empty() ? "" : " (not on " + join(passing) + ")", ": ",
                          rule->at("effect").text());
  return hazard;
}

}  // namespace

std::string Hazard::describe_parameters() const {
  if (parameters.size() <= 2) return join(parameters);
  std::set<std::string> seen;
  std::vector<std::string> roles;
  for (const std::string& name : parameters) {
    if (std::string role = role_of(name); seen.insert(role).second)
      roles.push_back(std::move(role));
  }
  return concat(count_of(std::ssize(parameters), "tensor"), ": ", format_names(roles));
}

std::vector<Hazard> find_hazards(const FullSizeJob& job, const Estimate& estimate,
                                 const std::filesystem::path& regressions) {
  std::vector<Hazard> hazards;
  add_hazards_of_groups(job, hazards);
  add_hazards_of_shards(job, hazards);
  for (const std::filesystem::path& file :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(regressions), {})) {
    if (file.extension() != ".yaml") continue;
    if (auto hazard = hazard_of(file, job, estimate)) hazards.push_back(std::move(*hazard));
  }
  return hazards;
}

}  // namespace shardsim::planning

#include <cmath>

#include "scenarios/operation_kind.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

void plan_edit(const std::string& name, float value, int writer, models::Planner& planner) {
  const int position = planner.old_position(planner.own_spelling(name));
  if (position < 0) planner.fail_unknown(name, "parameter");
  const models::ParameterSpec& parameter = parameters_of(planner.before)[position];
  const float fill = round_to(parameter.dtype, value);
  if (!std::isfinite(fill)) {
    planner.fail(concat("'", parameter.name, "' is ", name_of(parameter.dtype),
                        ", which cannot hold ", value));
  }
  models::Origin& origin = planner.plan.origins[position];
  origin.action = models::Origin::Action::assign;
  origin.values = [numel = parameter.numel(), fill] { return std::vector<float>(numel, fill); };
  origin.rank = writer;
}

Operation parse_edit(const ProgramItem& item) {
  const int dp = item.job().dp();
  int writer = item.argument.value("rank", 0);
  if (item.fitting.wraps_ranks) writer %= dp;
  if (writer >= dp) item.value.at("rank").fail_expecting(concat("a rank from 0 to ", dp - 1));
  return {.change = std::bind_front(plan_edit, item.argument["parameter"].get<std::string>(),
                                    item.argument["fill"].get<float>(), writer),
          .writer = writer};
}

}  // namespace

OperationKind edit_operation() {
  return {.name = "edit",
          .about = "One rank writes inside a gather scope",
          .argument = fields({{"parameter", parameter_name()},
                              {"fill", number({0.3, -0.5})},
                              {"rank", rank(), false}}),
          .parse = parse_edit,
          .changes_only_values = true,
          .weight = [](const Sampler&) { return 2; }};
}

}  // namespace shardsim::scenarios

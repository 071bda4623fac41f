#include <numeric>

#include "scenarios/operation_kind.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

Argument restart_argument() {
  Argument argument = fields({{"from", file_name("a tag", {}), false},
                              {"dp", integer({1, max_dp}, {}), false},
                              {"hpz", integer({0, max_dp}, {}), false}});
  argument.draw = [](Sampler& sampler) {
    Json restart = Json::object();
    if (sampler.one_in(4)) restart["from"] = sampler.one_of(sampler.tags);
    int64_t dp = sampler.now.dp;
    if (const int unit = sampler.dp_unit; unit > 0 && !sampler.one_in(2)) {
      dp = unit * sampler.between(1, (sampler.is_language_model ? 4 : 8) / unit + 1);
    }
    if (dp != sampler.now.dp) restart["dp"] = dp;
    if (sampler.hpz_for && sampler.one_in(4))
      restart["hpz"] = sampler.hpz_for(static_cast<int>(dp));
    return restart;
  };
  return argument;
}

Operation parse_restart(const ProgramItem& item) {
  const std::string& newest = item.timeline.newest_tag();
  if (newest.empty()) item.value.fail("a restart needs a 'save' before it");
  Operation restart{.kind = Operation::Kind::restart,
                    .name = item.argument.value("from", newest),
                    .dp = item.argument.value("dp", item.job().dp()),
                    .hpz = std::max(1, item.argument.value("hpz", item.job().config.zero.hpz)),
                    .from_newest = !item.argument.contains("from")};
  if (!item.timeline.has_saved(restart.name)) {
    item.value.at("from").fail_expecting(
        concat("the tag of an earlier 'save', such as '", newest, "'"));
  }
  const bool follows_flag = item.fitting.wraps_ranks && !item.argument.contains("dp");
  if (item.argument.contains("hpz") && restart.dp % restart.hpz != 0 && !follows_flag) {
    item.value.at("hpz").fail_expecting(concat("a divisor of dp ", restart.dp));
  }
  if (const int limit = item.fitting.max_restart_dp.value_or(restart.dp); restart.dp > limit) {
    item.note(concat("the restart has dp ", limit, " in place of ", restart.dp));
    restart.dp = limit;
  }
  restart.hpz = std::gcd(restart.hpz, restart.dp);
  return restart;
}

}  // namespace

OperationKind restart_operation() {
  return {.name = "restart",
          .about = "Begins a new job from a checkpoint",
          .argument = restart_argument(),
          .parse = parse_restart};
}

}  // namespace shardsim::scenarios

#include "scenarios/program.h"

#include <numeric>

#include "sim/cluster.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::Value;
using Kind = Operation::Kind;

constexpr int64_t max_count = 1'000'000'000;

std::string parse_name(const Value& value, const std::string& expected) {
  const std::string& name = value.text();
  if (name.find_first_not_of('.') == std::string::npos ||
      name.find_first_of(std::string_view("/\n\0", 3)) != std::string::npos) {
    value.fail_expecting(expected + ", without a slash");
  }
  return name;
}

class ProgramParser {
 public:
  ProgramParser(const Job& start, const Fitting& fitting, std::vector<std::string>& notes)
      : timeline_(start), fitting_(fitting), notes_(notes) {}

  Operation parse(const Value& item) {
    if (!item.is_map() || item.entries().size() != 1) {
      item.fail("each item of 'program' must be one operation, such as '- train: 3'");
    }
    formats::Names known = models::change_names();
    known.insert(known.end(), {"train", "evaluate", "export", "save", "restart"});
    item.allow_only(known);

    const Value& entry = item.entries()[0];
    Operation operation = parse_entry(entry);
    operation.location = entry.location();
    timeline_.follow(operation, operation.count);
    return operation;
  }

 private:
  Operation parse_entry(const Value& entry) {
    const std::string& key = entry.key();
    if (key == "train" || key == "evaluate") return parse_passes(entry);
    if (key == "export") {
      return {.kind = Kind::export_model, .name = parse_name(entry, "a folder's name")};
    }
    if (key == "save") return {.kind = Kind::save, .name = parse_name(entry, "a tag")};
    return key == "restart" ? parse_restart(entry) : parse_change(entry);
  }

  Operation parse_passes(const Value& entry) const {
    const Job& job = timeline_.job();
    const bool trains = entry.key() == "train";
    const int64_t count = entry.integer(0, max_count);
    job.data.require_within(models::vocabulary_of(job.model), job.cursor,
                            job.samples_in(trains ? count * job.config.accumulation_steps : count),
                            entry.location());
    return {.kind = trains ? Kind::train : Kind::evaluate, .count = count};
  }

  Operation parse_restart(const Value& entry) const {
    const auto setting = [&](std::string_view key) {
      return entry.kind() == Value::Kind::null ? nullptr : entry.find(key);
    };
    if (entry.kind() != Value::Kind::null) entry.allow_only({"from", "dp", "hpz"});
    if (timeline_.newest_tag().empty()) entry.fail("a restart needs a 'save' before it");
    const Job& job = timeline_.job();
    Operation restart{.kind = Kind::restart,
                      .name = timeline_.newest_tag(),
                      .dp = job.dp(),
                      .from_newest = setting("from") == nullptr};
    if (const Value* from = setting("from")) {
      restart.name = from->text();
      if (!timeline_.has_saved(restart.name)) {
        from->fail_expecting(
            concat("the tag of an earlier 'save', such as '", timeline_.newest_tag(), "'"));
      }
    }
    const Value* dp = setting("dp");
    if (dp != nullptr) restart.dp = static_cast<int>(dp->integer(1, sim::max_ranks));
    restart.hpz = job.config.zero.hpz;
    if (const Value* hpz = setting("hpz")) {
      restart.hpz = std::max(1, static_cast<int>(hpz->integer(0, sim::max_ranks)));
      const bool follows_flag = fitting_.wraps_ranks && dp == nullptr;
      if (restart.dp % restart.hpz != 0 && !follows_flag) {
        hpz->fail_expecting(concat("a divisor of dp ", restart.dp));
      }
    }
    if (restart.dp > fitting_.max_restart_dp.value_or(restart.dp)) {
      notes_.push_back(concat("line ", entry.location().line, ": the restart has dp ",
                              *fitting_.max_restart_dp, " in place of ", restart.dp));
      restart.dp = *fitting_.max_restart_dp;
    }
    restart.hpz = std::gcd(restart.hpz, restart.dp);
    return restart;
  }

  Operation parse_change(const Value& entry) {
    models::Change change = models::parse_change(entry);
    const int dp = timeline_.job().dp();
    if (auto* edit = std::get_if<models::Edit>(&change.what)) {
      if (fitting_.wraps_ranks) edit->rank %= dp;
      if (edit->rank >= dp) entry.at("rank").fail_expecting(concat("a rank from 0 to ", dp - 1));
    }
    const models::Plan plan = timeline_.plan(change);
    for (const std::string& note : plan.notes) {
      notes_.push_back(concat("line ", entry.location().line, ": ", note));
    }
    // Reads an adapter's values, so that a bad one is refused before anything runs.
    const auto* lora = std::get_if<models::AddLora>(&change.what);
    if (lora != nullptr && !lora->folder.empty()) plan.values();
    return {.kind = Kind::change, .change = std::move(change)};
  }

  Timeline timeline_;
  Fitting fitting_;
  std::vector<std::string>& notes_;
};

}  // namespace

// New values depend on the model's state and not on the line, so a change that is repeated after a
// restart gives the same ones.
models::Plan Timeline::plan(const models::Change& change) const {
  const Random random =
      Random(job_.seed).fork("surgery").fork(job_.step).fork(models::vocabulary_of(job_.model));
  return models::plan_change(job_.model, change, random);
}

void Timeline::follow(const Operation& operation, int64_t count) {
  if (operation.kind == Kind::train) job_.advance(count);
  if (operation.kind == Kind::change) job_.model = plan(operation.change).after;
  if (operation.kind == Kind::save) saved_[newest_tag_ = operation.name] = job_;
  if (operation.kind == Kind::restart) restart(operation, saved_.at(operation.name));
}

void Timeline::restart(const Operation& operation, Job from) {
  job_ = std::move(from);
  job_.topology.ranks = operation.dp;
  job_.config.zero.hpz = operation.hpz;
}

void walk_program(const Job& start, std::span<const Operation> program,
                  const std::function<void(const Operation&, const Job&)>& visit) {
  Timeline timeline(start);
  for (const Operation& operation : program) {
    timeline.follow(operation, operation.count);
    visit(operation, timeline.job());
  }
}

std::vector<Operation> parse_program(const Value& program, const Job& start, const Fitting& fitting,
                                     std::vector<std::string>& notes) {
  ProgramParser parser(start, fitting, notes);
  std::vector<Operation> operations;
  for (const Value& item : program.items()) operations.push_back(parser.parse(item));
  if (operations.empty()) program.fail_expecting("a list of operations");
  return operations;
}

}  // namespace shardsim::scenarios

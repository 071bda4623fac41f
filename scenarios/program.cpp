#include "scenarios/program.h"

#include "scenarios/operation_kind.h"
#include "support/named.h"

namespace shardsim::scenarios {

using formats::Value;

// New values depend on the model's state and not on the line, so a change that is repeated after a
// restart gives the same ones.
models::Plan Timeline::plan(const Operation& change) const {
  const Random random =
      Random(job_.seed).fork("surgery").fork(job_.step).fork(models::vocabulary_of(job_.model));
  models::Planner planner(job_.model, change.keyword, change.location, random);
  change.change(planner);
  return std::move(planner.plan);
}

void Timeline::follow(const Operation& operation, int64_t count) {
  using Kind = Operation::Kind;
  if (operation.kind == Kind::train) job_.advance(count);
  if (operation.kind == Kind::change) job_.model = plan(operation).after;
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

const OperationKind& kind_of(const Value& item) {
  if (!item.is_map() || item.entries().size() != 1) {
    item.fail("each item of 'program' must be one operation, such as '- train: 3'");
  }
  item.allow_only(names_of(operation_kinds()));
  return named(operation_kinds(), item.entries()[0].key());
}

std::vector<Operation> parse_program(const Value& program, const Job& start, const Fitting& fitting,
                                     std::vector<std::string>& notes) {
  Timeline timeline(start);
  std::vector<Operation> operations;
  for (const Value& each : program.items()) {
    const OperationKind& kind = kind_of(each);
    const Value& value = each.entries()[0];
    const Json argument = kind.argument.read(value);
    const ProgramItem item{value, argument, timeline, fitting, notes};
    Operation& operation = operations.emplace_back(kind.parse(item));
    operation.keyword = kind.name;
    operation.location = value.location();
    if (operation.change) {
      operation.kind = Operation::Kind::change;
      const models::Plan plan = timeline.plan(operation);
      for (const std::string& note : plan.notes) item.note(note);
      if (!operation.source.empty()) plan.values();  // So that a bad file is refused at once.
    }
    timeline.follow(operation, operation.count);
  }
  if (operations.empty()) program.fail_expecting("a list of operations");
  return operations;
}

}  // namespace shardsim::scenarios

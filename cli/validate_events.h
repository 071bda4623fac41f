// The results of `validate` are formed in one process and may be shown by another, so they travel
// as events, which are JSON.
#pragma once

#include <mutex>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "harness/targets/mpi/session.h"

namespace shardsim::cli {

using ValidateEvent = nlohmann::ordered_json;

ValidateEvent start_event(int processes);
ValidateEvent event_of(const harness::validation::Validation& validation, double seconds);
// Of a scenario on our engine, which may have faults.
ValidateEvent event_of(const harness::validation::Source& source,
                       harness::validation::Validation validation, double seconds);
ValidateEvent event_of(const harness::validation::JobEnd& ending);

// For the process that started mpirun. Thread-safe.
void relay(const ValidateEvent& event);
// Nothing for a line of other output.
std::optional<ValidateEvent> parse_relayed(std::string line);

// Prints each event as it comes, and then the report. Thread-safe.
class ValidateOutput {
 public:
  ValidateOutput(const CommonArguments& common, const ValidateArguments& arguments)
      : common_(common), arguments_(arguments) {}

  void show(const ValidateEvent& event);

  bool has_ended() const { return !end_.is_null(); }
  // Throws InputError if the report is lost.
  ExitCode conclude(bool may_write = true);

 private:
  void show_result(const ValidateEvent& event);
  std::string replay_of(const ValidateEvent& event, const std::string& file) const;
  int64_t count(const std::string& verdict) const;
  int64_t total() const { return count("pass") + count("fail") + count("inconclusive"); }
  ValidateEvent report_of(harness::Verdict verdict) const;

  const CommonArguments& common_;
  const ValidateArguments& arguments_;
  std::mutex mutex_;
  int processes_ = 0;
  ValidateEvent reports_ = ValidateEvent::array();   // Of files.
  ValidateEvent findings_ = ValidateEvent::array();  // Among cases.
  std::map<std::string, int64_t> verdicts_;
  std::map<std::string, int64_t> obstacles_;  // How many cases each left unjudged.
  bool refused_ = false;
  ValidateEvent end_;
};

}  // namespace shardsim::cli

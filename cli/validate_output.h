// The results of `validate` are formed in one process and may be shown by another, so they travel
// as news, which is JSON.
#pragma once

#include <mutex>
#include <nlohmann/json.hpp>

#include "cli/validate_command.h"
#include "engine/mpi/stop.h"
#include "validation/lockstep.h"
#include "validation/protocol.h"

namespace shardsim::cli {

using News = nlohmann::ordered_json;

News news_of_start(int processes);
News news_of(const validation::Source& source, validation::Validation validation, double seconds);
// These two end the job.
News news_of_loss(const mpi::Stop& stop);
News news_of_error(const std::exception& error);
News news_of_end();

// For the process that started mpirun.
void relay(const News& news);
// Nothing for a line of other output.
std::optional<News> parse_relayed(const std::string& line);

// Prints news as it comes, and then the report. Thread-safe.
class ValidateOutput {
 public:
  ValidateOutput(const CommonArguments& common, const ValidateArguments& arguments)
      : common_(common), arguments_(arguments) {}

  void show(const News& news);
  bool has_started() const { return processes_ > 0; }
  bool has_ended() const { return !end_.is_null(); }
  // Throws InputError if the report is lost.
  ExitCode conclude();

 private:
  void show_result(const News& news);
  std::string replay_of(const News& news, const std::string& file) const;
  News report_of(scenarios::Verdict verdict) const;

  const CommonArguments& common_;
  const ValidateArguments& arguments_;
  std::mutex mutex_;
  int processes_ = 0;
  News reports_ = News::array();   // Of files.
  News findings_ = News::array();  // Among cases.
  std::map<std::string, int64_t> verdicts_;
  bool refused_ = false;
  News end_;
};

}  // namespace shardsim::cli

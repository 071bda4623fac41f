#pragma once

#include <mutex>

#include "cli/validate_command.h"
#include "cli/validate_news.h"

namespace shardsim::cli {

// Prints news as it comes, and then the report. Thread-safe.
class ValidateOutput {
 public:
  ValidateOutput(const CommonArguments& common, const ValidateArguments& arguments)
      : common_(common), arguments_(arguments) {}

  void show(const News& news);

  bool has_ended() const { return !end_.is_null(); }
  // Throws InputError if the report is lost.
  ExitCode conclude(bool may_write = true);

 private:
  void show_result(const News& news);
  std::string replay_of(const News& news, const std::string& file) const;
  int64_t count(const std::string& verdict) const;
  int64_t total() const { return count("pass") + count("fail") + count("inconclusive"); }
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

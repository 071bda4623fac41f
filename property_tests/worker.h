// Trials in another process, so that a case that crashes takes nothing else with it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "property_tests/trial.h"

namespace shardsim::fuzz {

// A worker is this program again, with this as its only argument. It must then call `serve`.
inline constexpr std::string_view worker_argument = "--fuzz-worker";

// Answers requests on standard input until it ends.
void serve();

// One thread uses it. Its process starts when it is needed, and again after a crash.
class Worker {
 public:
  // `deepspeed` is the target that names it, or empty for our engine.
  explicit Worker(std::chrono::seconds time_limit, std::string deepspeed = {})
      : time_limit_(time_limit), deepspeed_(std::move(deepspeed)) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  Trial run(const nlohmann::ordered_json& scenario, bool twice);

 private:
  void start();
  // Returns its wait status.
  int end();

  std::chrono::seconds time_limit_;
  std::string deepspeed_;
  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace shardsim::fuzz

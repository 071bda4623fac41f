// Trials in another process, so that a case that crashes takes nothing else with it.
#pragma once

#include <chrono>
#include <optional>

#include "property_tests/trial.h"
#include "support/process/process.h"

namespace shardsim::fuzz {

// A worker is this program again, with this as its only argument. It must then call `serve`.
inline constexpr std::string_view worker_argument = "--fuzz-worker";

// Answers the requests of the process that started this one, until it closes the channel.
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
  std::chrono::seconds time_limit_;
  std::string deepspeed_;
  std::optional<Process> process_;
  std::optional<Channel> channel_;
};

}  // namespace shardsim::fuzz

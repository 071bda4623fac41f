#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "engine/mpi/stop.h"
#include "harness/targets/mpi/backend.h"

namespace shardsim::harness::validation {

// How a job has ended.
struct JobEnd {
  enum class Kind { done, lost_rank, bad_input, error };

  static JobEnd of(const std::exception& error);

  Kind kind = Kind::done;
  mpi::Stop stop;  // Only a lost rank has more than the message.
};

// Notices a process that has been frozen, also where no collective would: between operations, or
// if it is the controller. Each process watches the one before it, from a thread of its own.
class Heartbeat {
 public:
  using Announce = std::function<int(const JobEnd&)>;

  // `announce` returns the exit code.
  Heartbeat(const Backend& backend, std::function<void()> on_beat, Announce announce);

  // Has process 0 announce it, or else does so here, and ends all processes.
  [[noreturn]] void abort_job(const JobEnd& ending);

 private:
  void watch(const std::stop_token& stop);

  const Backend& backend_;
  std::function<void()> on_beat_;
  Announce announce_;
  std::mutex aborting_;
  std::jthread thread_;
};

}  // namespace shardsim::harness::validation

#pragma once

#include <functional>
#include <memory>

#include "harness/targets/engine/rank_pool.h"
#include "harness/targets/mpi/backend.h"
#include "harness/targets/mpi/protocol.h"

namespace shardsim::harness::validation {

// Process 0's hold on the servers.
class Controller {
 public:
  using Listener = std::function<void(const mpi::Message&)>;

  explicit Controller(const Backend& backend) : backend_(backend) {}

  const Backend& backend() const { return backend_; }

  // Has the servers read the scenario, and returns a pool for it. The pool takes each operation's
  // wait_limit from `wait_limit`, which must outlive it, as must this.
  std::unique_ptr<RankPool> open_pool(const Source& source, const WaitLimit& wait_limit);
  void dismiss();

  // Sends it to the first `servers`, and returns their results. Their other messages go to
  // `listener`. Throws JobStopped if some never answer, and the job can then only be ended.
  std::vector<RankResult> request(Request request, mpi::Bytes payload, int servers,
                                  const Listener& listener = {});
  mpi::Channel new_job_channel() { return mpi::Channel{next_channel_++}; }

 private:
  const Backend& backend_;
  int64_t next_channel_ = first_job_channel;
};

}  // namespace shardsim::harness::validation

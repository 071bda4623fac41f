#pragma once

#include <functional>
#include <memory>

#include "scenarios/site.h"
#include "validation/backend.h"
#include "validation/protocol.h"

namespace shardsim::validation {

// Process 0's hold on the servers.
class Conductor {
 public:
  using Listener = std::function<void(const mpi::Letter&)>;

  explicit Conductor(const Backend& backend) : backend_(backend) {}

  const Backend& backend() const { return backend_; }

  // Has the servers read the scenario, and returns a site for it. The site takes each operation's
  // patience from `patience`, which must outlive it, as must this.
  std::unique_ptr<scenarios::Site> open_site(const Source& source, const Patience& patience);
  void dismiss();

  // Sends it to the first `servers`, and returns their outcomes. Their other letters go to
  // `listener`. Throws JobStopped if some never answer, and the job can then only be ended.
  std::vector<Outcome> command(Command command, mpi::Bytes payload, int servers,
                               const Listener& listener = {});
  mpi::Channel new_job_channel() { return mpi::Channel{next_channel_++}; }

 private:
  const Backend& backend_;
  int64_t next_channel_ = first_job_channel;
};

}  // namespace shardsim::validation

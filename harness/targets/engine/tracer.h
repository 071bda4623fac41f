#pragma once

#include <utility>
#include <vector>

#include "harness/observations/observation.h"

namespace shardsim::harness {

// Notes each collective that a rank starts.
class Tracer final : public Communicator {
 public:
  explicit Tracer(Communicator& real) : real_(real) {}

  int rank() const override { return real_.rank(); }
  Topology topology() const override { return real_.topology(); }
  void set_timeout(Seconds timeout) override { real_.set_timeout(timeout); }
  void split(RankGroup own) override { real_.split(own); }
  void wait(Ticket ticket) override { real_.wait(ticket); }
  void abort() noexcept override { real_.abort(); }

  Ticket start(const Collective& collective) override {
    const Ticket ticket = real_.start(collective);
    started_.push_back(
        {Signature(collective), collective.group, sim::traffic_of(collective, rank(), topology())});
    return ticket;
  }

  std::vector<Started> take() { return std::exchange(started_, {}); }

 private:
  Communicator& real_;
  std::vector<Started> started_;
};

}  // namespace shardsim::harness

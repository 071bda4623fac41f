#pragma once

#include "engine/mpi/meetings.h"

namespace shardsim::mpi {

// A real rank's communicator and clock, short of the way in which the data travels.
class Endpoint : public Communicator, public Clock {
 public:
  Endpoint(World& world, Topology topology, Channel channel)
      : meetings_(world, topology, channel) {}

  int rank() const override { return meetings_.rank(); }
  Topology topology() const override { return meetings_.topology(); }
  void set_timeout(Seconds timeout) override { meetings_.set_timeout(timeout); }
  void abort() noexcept override { meetings_.leave(); }

  Seconds now() const override { return meetings_.now(); }
  void sleep(Seconds duration) override { meetings_.sleep(duration); }

  virtual bool has_stopped() const { return meetings_.has_stopped(); }

 protected:
  Meetings& meetings() { return meetings_; }

 private:
  Meetings meetings_;
};

}  // namespace shardsim::mpi

#pragma once

#include "engine/mpi/rendezvous.h"

namespace shardsim::mpi {

// A real rank's communicator and clock, short of the way in which the data travels.
class Endpoint : public Communicator, public Clock {
 public:
  Endpoint(World& world, Topology topology, Channel channel)
      : rendezvous_(world, topology, channel) {}

  int rank() const override { return rendezvous_.rank(); }
  Topology topology() const override { return rendezvous_.topology(); }
  void set_timeout(Seconds timeout) override { rendezvous_.set_timeout(timeout); }
  void abort() noexcept override { rendezvous_.leave(); }

  Seconds now() const override { return rendezvous_.now(); }
  void sleep(Seconds duration) override { rendezvous_.sleep(duration); }

  virtual bool has_stopped() const { return rendezvous_.has_stopped(); }

 protected:
  Rendezvous& rendezvous() { return rendezvous_; }

 private:
  Rendezvous rendezvous_;
};

}  // namespace shardsim::mpi

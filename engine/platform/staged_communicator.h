#pragma once

#include <map>

#include "engine/platform/platform.h"

namespace shardsim {

// Lets a communicator for the host's memory carry a device's buffers, by way of copies. Any number
// of ranks may then share the device.
class StagedCommunicator final : public Communicator {
 public:
  // The copies come from the host's Memory. All three must outlive this.
  StagedCommunicator(Communicator& host, Memory& host_memory, Device& device)
      : host_(host), host_memory_(host_memory), device_(device) {}

  int rank() const override { return host_.rank(); }
  Topology topology() const override { return host_.topology(); }
  void set_timeout(Seconds timeout) override { host_.set_timeout(timeout); }
  void split(RankGroup own) override { host_.split(own); }
  Ticket start(const Collective& collective) override;
  void wait(Ticket ticket) override;
  void abort() noexcept override;

 private:
  struct Flight {
    Buffer<std::byte> input;
    Buffer<std::byte> output;
    void* destination = nullptr;
  };

  Communicator& host_;
  Memory& host_memory_;
  Device& device_;
  std::map<Ticket, Flight> flights_;
};

}  // namespace shardsim

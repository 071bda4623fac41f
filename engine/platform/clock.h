#pragma once

#include <chrono>

namespace shardsim {

using Seconds = std::chrono::duration<double>;

// One rank's time, used by one thread.
class Clock {
 public:
  virtual ~Clock() = default;

  // Since the job began.
  virtual Seconds now() const = 0;
  // It may be infinite. Throws CommunicationError if the job is stopped first.
  virtual void sleep(Seconds duration) = 0;
};

}  // namespace shardsim

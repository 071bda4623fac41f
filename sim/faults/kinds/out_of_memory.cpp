#include <memory>

#include "sim/faults/fault.h"
#include "support/text.h"

namespace shardsim::sim {
namespace {

class OutOfMemory final : public std::bad_alloc {
 public:
  explicit OutOfMemory(int rank)
      : message_(std::make_shared<const std::string>(concat("rank ", rank, " is out of memory"))) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // Copies without throwing.
};

}  // namespace

FaultKind out_of_memory_fault() {
  return {.name = "out_of_memory", .calls = {Call::allocate}, .inject = [](Injection& at) {
            throw OutOfMemory(at.platform->communicator.rank());
          }};
}

}  // namespace shardsim::sim

// The vectorised kernels agree with the scalar ones, on each instruction set of this processor.
#include <hwy/targets.h>

#include "kernels/testing.h"

namespace shardsim::kernels {
namespace {

class Vectorised final : public Subject {
 public:
  explicit Vectorised(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  ~Vectorised() override { hwy::SetSupportedTargetsForTest(0); }

  const Kernels& kernels() const override { return cpu(); }
};

std::vector<Candidate> instruction_sets() {
  std::vector<Candidate> candidates;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    candidates.push_back({hwy::TargetName(target), [target](std::string& /*why_not*/) {
                            return std::make_unique<Vectorised>(target);
                          }});
  }
  return candidates;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Agreement, testing::ValuesIn(instruction_sets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardsim::kernels

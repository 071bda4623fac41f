// Helpers for tests only.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>

#include "kernels/kernels.h"

namespace shardsim::kernels {

// A version of the kernels, with the memory that it works on. This one is the scalar version.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual const Kernels& kernels() const { return scalar(); }
  // Of exactly that size, and aligned to 32 bytes at least.
  virtual std::shared_ptr<std::byte> allocate(int64_t size_bytes) const;
  virtual void transfer(std::span<const std::byte> from, std::byte* to) const;
  // Then any NaN is as good as another, and the squares are summed in another order.
  virtual bool is_gpu() const { return false; }
};

struct Candidate {
  std::string name;
  // Null, with the reason, if it cannot run here.
  std::function<std::unique_ptr<Subject>(std::string& why_not)> make;
};

inline std::ostream& operator<<(std::ostream& out, const Candidate& candidate) {
  return out << candidate.name;
}

// agreement_test.cpp has the tests that every version must pass, beside the scalar one.
class Agreement : public testing::TestWithParam<Candidate> {
 protected:
  void SetUp() override {
    std::string why_not;
    subject = GetParam().make(why_not);
    if (!subject) GTEST_SKIP() << why_not;
  }

  std::unique_ptr<Subject> subject;
};

}  // namespace shardsim::kernels

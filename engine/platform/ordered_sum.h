#pragma once

#include <map>
#include <span>
#include <vector>

#include "support/dtype.h"

namespace shardsim {

// Adds arrays in the order of their indices, whichever comes first. A 16-bit type is only the wire
// format: it is summed in fp32 and rounded once.
class OrderedSum {
 public:
  void add(int index, std::span<const std::byte> term, DType dtype);
  // Once all terms from index 0 on have been added.
  std::vector<std::byte> take(DType dtype);

 private:
  void add_next(std::span<const std::byte> term, DType dtype);

  std::vector<std::byte> total_;
  int summed_ = 0;
  std::map<int, std::vector<std::byte>> early_terms_;
};

}  // namespace shardsim

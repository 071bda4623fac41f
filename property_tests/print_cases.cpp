// Prints the first cases of a campaign on our engine, one on each line. usage: print_cases COUNT
#include <iostream>
#include <nlohmann/json.hpp>

#include "property_tests/generator.h"

// NOLINTNEXTLINE(bugprone-exception-escape): its message is all that could be said.
int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (int64_t index = 0; index < std::stoll(argv[1]); ++index)
    std::cout << shardsim::fuzz::generate_case(/*seed=*/0, index).dump() << "\n";
}

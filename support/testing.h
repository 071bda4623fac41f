// Helpers for tests only.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "support/elements.h"
#include "support/temporary_folder.h"

namespace shardsim {

// The message of the `Error` that `action` throws.
template <typename Error, typename Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline std::vector<float> widened(ConstElements source) {
  std::vector<float> values(source.numel);
  convert(source, values);
  return values;
}

}  // namespace shardsim

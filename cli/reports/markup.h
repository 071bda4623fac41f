#pragma once

#include <string>

namespace shardsim::cli {

// For the text or an attribute of HTML or XML. What those cannot hold, which is most control
// characters and bytes that are not UTF-8, becomes U+FFFD.
std::string escaped(const std::string& text);

}  // namespace shardsim::cli

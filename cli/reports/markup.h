#pragma once

#include <string>

namespace shardsim::cli {

// What HTML and XML cannot hold, which is most control characters and bytes that are not UTF-8,
// becomes U+FFFD.
std::string printable(const std::string& text);

// The same, for text or an attribute in HTML that is not written from a template.
std::string escaped(const std::string& text);

}  // namespace shardsim::cli

#include "support/formats/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

namespace shardsim::formats {
namespace {

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

[[noreturn]] void fail_with(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  throw RegexError(reinterpret_cast<const char*>(message.data()));
}

}  // namespace

struct Regex::Code {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> compiled;
};

Regex::Regex(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code{{pcre2_compile(units_of(pattern), pattern.size(), 0, &error, &offset, nullptr),
             pcre2_code_free}};
  if (!code.compiled) fail_with(error);
  code_ = std::make_shared<const Code>(std::move(code));
}

bool Regex::matches(std::string_view text) const {
  return !match(text, PCRE2_ANCHORED | PCRE2_ENDANCHORED).empty();
}

std::vector<std::string> Regex::find(std::string_view text) const {
  return match(text, 0);
}

std::string Regex::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  PCRE2_SIZE size = text.size() + 1;
  int status = PCRE2_ERROR_NOMEMORY;
  // A first call that lacks room says how much it needs.
  for (int call = 0; call < 2 && status == PCRE2_ERROR_NOMEMORY; ++call) {
    result.resize(size);
    status = pcre2_substitute(
        code_->compiled.get(), units_of(text), text.size(), 0,
        PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH | PCRE2_SUBSTITUTE_UNSET_EMPTY,
        nullptr, nullptr, units_of(replacement), replacement.size(),
        reinterpret_cast<PCRE2_UCHAR*>(result.data()), &size);
  }
  if (status < 0) fail_with(status);
  result.resize(size);
  return result;
}

std::vector<std::string> Regex::match(std::string_view text, unsigned options) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create_from_pattern(code_->compiled.get(), nullptr), pcre2_match_data_free);
  const int status = pcre2_match(code_->compiled.get(), units_of(text), text.size(), 0, options,
                                 data.get(), nullptr);
  if (status == PCRE2_ERROR_NOMATCH) return {};
  if (status < 0) fail_with(status);
  std::vector<std::string> groups(pcre2_get_ovector_count(data.get()));
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data.get());
  for (size_t i = 0; i < static_cast<size_t>(status); ++i) {
    if (ends[2 * i] != PCRE2_UNSET)
      groups[i] = text.substr(ends[2 * i], ends[2 * i + 1] - ends[2 * i]);
  }
  return groups;
}

}  // namespace shardsim::formats

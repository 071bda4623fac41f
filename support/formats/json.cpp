#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <nlohmann/json.hpp>

#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/formats/value_builder.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

using Json = nlohmann::ordered_json;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON names a handler's functions.
class JsonEvents : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonEvents> {
 public:
  JsonEvents(std::string_view text, const Location& start, int64_t max_bytes)
      : text_(text),
        stream_(text.data(), text.size()),
        where_(start),
        builder_(start.file, max_bytes) {}

  Value parse() && {
    constexpr unsigned flags = rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag |
                               rapidjson::kParseNanAndInfFlag |
                               rapidjson::kParseNumbersAsStringsFlag |
                               rapidjson::kParseValidateEncodingFlag;
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream_, *this);
    if (result.IsError()) fail(result.Offset(), rapidjson::GetParseError_En(result.Code()));
    if (stream_.Tell() < text_.size()) fail(stream_.Tell(), "It holds a null byte.");
    return std::move(builder_).finish();
  }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON's way to override.
  bool Null() { return scalar(Value::Kind::null, "null"); }
  bool Bool(bool truth) { return scalar(Value::Kind::plain, truth ? "true" : "false"); }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    return scalar(Value::Kind::plain, {text, size});
  }
  bool String(const char* text, size_t size, bool /*copy*/) {
    return scalar(Value::Kind::quoted, {text, size});
  }
  bool StartObject() { return open(Value::Kind::map); }
  bool StartArray() { return open(Value::Kind::list); }
  bool EndObject(size_t size) { return EndArray(size); }
  bool EndArray(size_t /*size*/) {
    builder_.close();
    return true;
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  // Offsets only grow.
  int line_at(size_t offset) {
    for (; where_.line > 0 && counted_ < std::min(offset, text_.size()); ++counted_) {
      where_.line += text_[counted_] == '\n' ? 1 : 0;
    }
    return where_.line;
  }

  bool scalar(Value::Kind kind, std::string text) {
    builder_.scalar(kind, std::move(text), line_at(stream_.Tell()));
    return true;
  }
  bool open(Value::Kind kind) {
    builder_.open(kind, line_at(stream_.Tell()));
    return true;
  }
  [[noreturn]] void fail(size_t offset, std::string_view cause) {
    static const Regex word(R"(^[!-~]{1,20})");
    const auto found = word.find(std::string(text_.substr(std::min(offset, text_.size()), 20)));
    throw InputError({where_.file, line_at(offset)},
                     concat("invalid JSON", found.empty() ? "" : " at " + found[0], ": ", cause));
  }

  std::string_view text_;
  rapidjson::MemoryStream stream_;
  size_t counted_ = 0;
  Location where_;
  ValueBuilder builder_;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

Value parse_json(std::string_view text, const Location& start, int64_t max_bytes) {
  return JsonEvents(text, start, max_bytes).parse();
}

std::string without_python_spelling(std::string_view json) {
  // Strings and comments are passed over, and each other match becomes the name of its mark.
  static const Regex spellings(R"((?:"(?:[^"\\]++|\\.)*+"|//.*+|/\*(?s:.*?)\*/)(*SKIP)(*FAIL))"
                               R"(|True(*:true)|False(*:false)|None(*:null)|#.*+(*://))");
  return spellings.replace(json, "$*MARK");
}

Json to_json(const Value& value) {
  if (value.is_map()) {
    Json object = Json::object();
    for (const Value& entry : value.entries()) object[entry.key()] = to_json(entry);
    return object;
  }
  if (value.is_list()) {
    Json array = Json::array();
    for (const Value& item : value.items()) array.push_back(to_json(item));
    return array;
  }
  if (const auto truth = value.as_boolean()) return *truth;
  if (const auto whole = value.as_integer()) return *whole;
  if (const auto real = value.as_number()) return *real;
  return value.is_scalar() ? Json(value.text()) : Json();
}

std::string format_json(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shardsim::formats

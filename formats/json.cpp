#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "formats/document.h"
#include "formats/value_builder.h"

namespace shardsim::formats {
namespace {

using Json = nlohmann::ordered_json;

// The parser does not say where a token is, so the line comes from how far it has read.
class JsonEvents final : public Json::json_sax_t {
 public:
  JsonEvents(std::string_view text, const Location& start)
      : text_(text), stream_(std::string(text)), where_(start), builder_(start.file) {}

  Value parse() && {
    Json::sax_parse(stream_, this, Json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
    return std::move(builder_).finish();
  }

  bool null() override { return scalar(Value::Kind::null, "null"); }
  bool boolean(bool truth) override { return plain(truth ? "true" : "false"); }
  bool number_integer(int64_t number) override { return plain(std::to_string(number)); }
  bool number_unsigned(uint64_t number) override { return plain(std::to_string(number)); }
  bool number_float(double /*number*/, const std::string& text) override { return plain(text); }
  bool string(std::string& text) override { return scalar(Value::Kind::quoted, text); }
  bool key(std::string& text) override { return string(text); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Value::Kind::map); }
  bool start_array(size_t /*size*/) override { return open(Value::Kind::list); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    builder_.close();
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // Drops the library's own prefix and its echo of the input.
    std::string cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.erase(0, dash == std::string::npos ? cause.find("] ") + 2 : dash + 3);
    throw InputError({where_.file, line()},
                     "invalid JSON: " + cause.substr(0, cause.find("; last read")));
  }

 private:
  int line() {
    if (where_.line == 0) return 0;
    // The last character read may be the newline that ended a number.
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < read; ++counted_) where_.line += text_[counted_] == '\n' ? 1 : 0;
    return where_.line;
  }

  bool plain(const std::string& text) { return scalar(Value::Kind::plain, text); }
  bool scalar(Value::Kind kind, const std::string& text) {
    builder_.scalar(kind, text, line());
    return true;
  }
  bool open(Value::Kind kind) {
    builder_.open(kind, line());
    return true;
  }

  std::string_view text_;
  std::istringstream stream_;
  std::streamoff counted_ = 0;
  Location where_;
  ValueBuilder builder_;
};

}  // namespace

Value parse_json(std::string_view text, const Location& start) {
  return JsonEvents(text, start).parse();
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

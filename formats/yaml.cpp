#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "formats/document.h"
#include "formats/file.h"
#include "formats/value_builder.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(const std::string& file) : file_(file), builder_(file) {}

  Value finish() && { return std::move(builder_).finish(); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    scalar(Value::Kind::null, "null", mark, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (!is_utf8(text)) throw InputError({file_, mark.line + 1}, "is not valid UTF-8");
    const bool quoted = tag == "!" || tag.ends_with(":str");
    scalar(quoted ? Value::Kind::quoted : Value::Kind::plain, text, mark, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto anchored = anchored_.find(anchor);
    if (anchored == anchored_.end()) {
      throw InputError({file_, mark.line + 1}, "an alias refers to the value that holds it");
    }
    builder_.copy(anchored->second, mark.line + 1);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Value::Kind::list, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Value::Kind::map, mark, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  void scalar(Value::Kind kind, const std::string& text, const YAML::Mark& mark,
              YAML::anchor_t anchor) {
    builder_.scalar(kind, text, mark.line + 1);
    if (anchor == YAML::NullAnchor) return;
    ValueBuilder alone(file_);
    alone.scalar(kind, text, mark.line + 1);
    anchored_[anchor] = std::move(alone).finish();
  }

  void open(Value::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    builder_.open(kind, mark.line + 1);
    open_anchors_.push_back(anchor);
  }

  void close() {
    const Value& container = builder_.close();
    if (open_anchors_.back() != YAML::NullAnchor) {
      builder_.charge_for(container, container.location().line);
      anchored_[open_anchors_.back()] = container;
    }
    open_anchors_.pop_back();
  }

  std::string file_;
  ValueBuilder builder_;
  std::vector<YAML::anchor_t> open_anchors_;
  std::map<YAML::anchor_t, Value> anchored_;
};

// Names what the user cannot see, on the line of an error or on one before it.
std::string invisible_cause(const std::string& text, int line) {
  std::istringstream lines(text);
  std::string content;
  for (int at = 1; at <= line && std::getline(lines, content); ++at) {
    const bool has_tab = content.find('\t') < content.find_first_not_of(" \t");
    if (has_tab) return concat("; line ", at, " is indented with a tab, and YAML needs spaces");
    if (content.find("\u00a0") != std::string::npos) {
      return concat("; line ", at, " has a no-break space");
    }
  }
  return "";
}

}  // namespace

Value parse_yaml(const std::string& text, const std::string& file) {
  if (text.find('\0') != std::string::npos) throw InputError({file}, "is not a text file");
  std::istringstream stream(text);
  YamlEvents first(file);
  YamlEvents second(file);
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(first);
    parser.HandleNextDocument(second);
    const Value extra = std::move(second).finish();
    if (extra.kind() != Value::Kind::null || parser) {
      extra.fail("expected one YAML document, found more after its end");
    }
  } catch (const YAML::Exception& error) {
    const int line = std::max(error.mark.line, 0) + 1;
    throw InputError({file, line}, "invalid YAML: " + error.msg + invisible_cause(text, line));
  }
  return std::move(first).finish();
}

Value read_document(const std::filesystem::path& path) {
  const std::string text = read_text(path, max_document_bytes);
  return path.extension() == ".json" ? parse_json(as_strict_json(text), {path, 1})
                                     : parse_yaml(text, path);
}

}  // namespace shardsim::formats

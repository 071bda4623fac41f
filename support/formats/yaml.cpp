#include <libfyaml.h>

#include <algorithm>
#include <functional>
#include <map>
#include <sstream>

#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/formats/value_builder.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

template <typename Thing>
using Owned = std::unique_ptr<Thing, std::function<void(Thing*)>>;

// Empty for none.
std::string text_of(fy_token* token) {
  size_t size = 0;
  const char* text = token != nullptr ? fy_token_get_text(token, &size) : nullptr;
  return text != nullptr ? std::string(text, size) : "";
}

class YamlEvents {
 public:
  YamlEvents(std::string_view text, const std::string& file)
      : text_(text), file_(file), builder_(file, max_tree_bytes) {}

  Value finish() && { return std::move(builder_).finish(); }

  void take(fy_event& event) {
    const fy_mark* start = fy_event_start_mark(&event);
    if (start != nullptr) line_ = start->line + 1;
    if (event.type == FYET_DOCUMENT_START) ++documents_;
    if (documents_ > 1) {
      // A last line of "---" begins a document that holds nothing.
      const bool is_empty = event.type == FYET_SCALAR && text_of(event.scalar.value).empty();
      const bool is_frame = event.type == FYET_DOCUMENT_START || event.type == FYET_DOCUMENT_END;
      if (documents_ == 2 && (is_empty || is_frame || event.type == FYET_STREAM_END)) return;
      fail("expected one YAML document, found more after its end");
    }
    if (event.type == FYET_SCALAR) scalar(event.scalar);
    if (event.type == FYET_ALIAS) alias(text_of(event.alias.anchor));
    if (event.type == FYET_SEQUENCE_START)
      open(Value::Kind::list, event.sequence_start.anchor, event);
    if (event.type == FYET_MAPPING_START) open(Value::Kind::map, event.mapping_start.anchor, event);
    if (event.type == FYET_SEQUENCE_END || event.type == FYET_MAPPING_END) close();
  }

 private:
  struct Container {
    std::string anchor;
    int block_column = -1;  // Of the innermost one that has no brackets.
  };

  void scalar(const fy_event_scalar_data& data) {
    const std::string text = text_of(data.value);
    const fy_scalar_style style = fy_token_scalar_style(data.value);
    if (style == FYSS_SINGLE_QUOTED || style == FYSS_DOUBLE_QUOTED) require_indented(data.value);
    Value::Kind kind = Value::Kind::quoted;
    if (style == FYSS_PLAIN && !text_of(data.tag).ends_with(":str")) {
      const bool is_null = std::ranges::count(Names{"", "~", "null", "Null", "NULL"}, text) > 0;
      kind = is_null ? Value::Kind::null : Value::Kind::plain;
    }
    builder_.scalar(kind, text, line_);
    if (data.anchor == nullptr) return;
    ValueBuilder alone(file_, max_tree_bytes);
    alone.scalar(kind, text, line_);
    anchored_[text_of(data.anchor)] = std::move(alone).finish();
  }

  // People close a bracket under its key, and the flag that allows it also lifts this rule of the
  // specification's, without which any later quote would end a text that was left open.
  void require_indented(fy_token* quoted) const {
    const size_t begin = fy_token_start_mark(quoted)->input_pos;
    const std::string_view source =
        text_.substr(begin, fy_token_end_mark(quoted)->input_pos + 1 - begin);
    for (size_t at = 0; (at = source.find('\n', at)) != std::string_view::npos;) {
      const size_t content = source.find_first_not_of(' ', ++at);
      if (content == std::string_view::npos || source[content] == '\n') continue;
      if (static_cast<int>(content - at) <= block_column()) {
        fail("invalid YAML: a quote is not closed on this line, and what follows is not indented");
      }
    }
  }

  void alias(const std::string& name) {
    const auto anchored = anchored_.find(name);
    if (std::ranges::count(open_, name, &Container::anchor) > 0) {
      fail("an alias refers to the value that holds it");
    }
    if (anchored == anchored_.end()) fail(concat("no anchor '&", name, "' comes before its alias"));
    builder_.copy(anchored->second, line_);
  }

  void open(Value::Kind kind, fy_token* anchor, fy_event& event) {
    builder_.open(kind, line_);
    const fy_mark* start = fy_event_start_mark(&event);
    const bool is_block = fy_event_get_node_style(&event) != FYNS_FLOW && start != nullptr;
    open_.push_back({text_of(anchor), is_block ? start->column : block_column()});
  }

  void close() {
    const Value& container = builder_.close();
    if (!open_.back().anchor.empty()) {
      builder_.charge_for(container, container.location().line);
      anchored_[open_.back().anchor] = container;
    }
    open_.pop_back();
  }

  int block_column() const { return open_.empty() ? -1 : open_.back().block_column; }
  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError({file_, line_}, cause);
  }

  std::string_view text_;
  std::string file_;
  ValueBuilder builder_;
  std::vector<Container> open_;
  std::map<std::string, Value> anchored_;
  int documents_ = 0;
  int line_ = 1;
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
  fy_diag_cfg silent{};
  fy_diag_cfg_default(&silent);
  silent.fp = nullptr;
  const Owned<fy_diag> errors(fy_diag_create(&silent), fy_diag_destroy);
  fy_diag_set_collect_errors(errors.get(), true);
  constexpr int flags = FYPCF_QUIET | FYPCF_JSON_NONE | FYPCF_SLOPPY_FLOW_INDENTATION;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): these are bits.
  const fy_parse_cfg settings{.flags = fy_parse_cfg_flags(flags), .diag = errors.get()};
  const Owned<fy_parser> parser(fy_parser_create(&settings), fy_parser_destroy);
  fy_parser_set_string(parser.get(), text.data(), text.size());

  YamlEvents events(text, file);
  const auto release = [&](fy_event* event) { fy_parser_event_free(parser.get(), event); };
  while (const Owned<fy_event> event{fy_parser_parse(parser.get()), release}) events.take(*event);
  if (!fy_parser_get_stream_error(parser.get())) return std::move(events).finish();
  void* position = nullptr;
  const fy_diag_error* error = fy_diag_errors_iterate(errors.get(), &position);
  if (error == nullptr) throw InputError({file}, "invalid YAML");
  throw InputError({file, error->line},
                   concat("invalid YAML: ", error->msg, invisible_cause(text, error->line)));
}

Value read_document(const std::filesystem::path& path) {
  const std::string text = read_text(path, max_document_bytes);
  return extension_of(path) == ".json" ? parse_json(without_python_spelling(text), {path, 1})
                                       : parse_yaml(text, path);
}

}  // namespace shardsim::formats

#include "support/formats/value_builder.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace shardsim::formats {

ValueBuilder::ValueBuilder(std::string file, int64_t max_bytes)
    : file_(std::make_shared<const std::string>(std::move(file))), max_bytes_(max_bytes) {
  root_.file_ = file_;
  root_.line_ = 1;
}

void ValueBuilder::scalar(Value::Kind kind, std::string text, int line) {
  charge(text.size(), line);
  if (open_.empty() || !open_.back().container.is_map() || open_.back().pending_key) {
    Value value = begin(kind, line);
    value.text_ = std::move(text);
    attach(std::move(value));
    return;
  }
  Frame& frame = open_.back();
  if (!frame.keys.insert(text).second) fail(line, "the key '" + text + "' appears twice");
  frame.has_merge_key = frame.has_merge_key || (kind == Value::Kind::plain && text == "<<");
  frame.pending_key.emplace();
  frame.pending_key->key_ = std::move(text);
  frame.pending_key->line_ = line;
}

void ValueBuilder::open(Value::Kind kind, int line) {
  if (open_.size() == max_depth) fail(line, concat("nested deeper than ", max_depth, " levels"));
  Value container = begin(kind, line);
  open_.push_back({.container = std::move(container)});
}

const Value& ValueBuilder::close() {
  if (open_.back().has_merge_key) merge(open_.back());
  Value container = std::move(open_.back().container);
  open_.pop_back();
  return attach(std::move(container));
}

void ValueBuilder::copy(const Value& value, int line) {
  if (!value.is_list() && !value.is_map()) {
    scalar(value.kind_, value.text_, line);
    return;
  }
  open(value.kind_, line);
  for (const Value& child : value.children_) {
    if (value.is_map()) scalar(Value::Kind::quoted, child.key_, line);
    copy(child, line);
  }
  close();
}

void ValueBuilder::charge_for(const Value& value, int line) {
  charge(value.key_.size() + value.text_.size(), line);
  for (const Value& child : value.children_) charge_for(child, line);
}

// The map's own keys win, and then those of the earlier sources.
void ValueBuilder::merge(Frame& map) {
  std::vector<Value>& entries = map.container.children_;
  const auto place = std::ranges::find(entries, "<<", &Value::key_);
  const Value sources = std::move(*place);
  entries.erase(place);
  for (const Value& source : sources.is_list() ? sources.items() : std::span(&sources, 1)) {
    for (const Value& entry : source.entries()) {
      if (map.keys.insert(entry.key_).second) entries.push_back(entry);
    }
  }
}

Value ValueBuilder::begin(Value::Kind kind, int line) {
  Value value;
  value.line_ = line;
  if (!open_.empty()) {
    Frame& parent = open_.back();
    if (parent.container.is_list()) {
      value.key_ = parent.container.key_;
    } else if (parent.pending_key) {
      value = *std::exchange(parent.pending_key, std::nullopt);
    } else {
      fail(line, "a key must be text, found a list or a map");
    }
  }
  charge(value.key_.size(), line);
  value.kind_ = kind;
  value.file_ = file_;
  return value;
}

const Value& ValueBuilder::attach(Value value) {
  if (open_.empty()) return root_ = std::move(value);
  return open_.back().container.children_.emplace_back(std::move(value));
}

void ValueBuilder::charge(size_t text_bytes, int line) {
  weight_bytes_ += static_cast<int64_t>(sizeof(Value) + text_bytes);
  if (weight_bytes_ > max_bytes_) {
    fail(line,
         "the document expands to more than " + format_bytes(static_cast<double>(max_bytes_)));
  }
}

void ValueBuilder::fail(int line, const std::string& cause) const {
  throw InputError({*file_, line}, cause);
}

}  // namespace shardsim::formats

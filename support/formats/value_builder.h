#pragma once

#include <set>
#include <string>
#include <vector>

#include "support/formats/value.h"

namespace shardsim::formats {

// Assembles a Value from a parser's events. It refuses duplicate keys, and documents that are
// nested or expanded past the limits, so that no reader above it has to.
class ValueBuilder {
 public:
  static constexpr int max_depth = 100;

  ValueBuilder(std::string file, int64_t max_bytes);

  // Inside a map, keys and values alternate; a key is given as a scalar.
  void scalar(Value::Kind kind, std::string text, int line);
  void open(Value::Kind kind, int line);
  // Valid until the next call. A map takes in those under YAML's merge key, "<<".
  const Value& close();
  // Repeats an earlier value, as a YAML alias does.
  void copy(const Value& value, int line);
  // Counts a copy that the parser keeps for itself against the limit.
  void charge_for(const Value& value, int line);

  Value finish() && { return std::move(root_); }

 private:
  struct Frame {
    Value container;
    std::set<std::string> keys;
    std::optional<Value> pending_key;
    bool has_merge_key = false;
  };

  static void merge(Frame& map);
  Value begin(Value::Kind kind, int line);
  const Value& attach(Value value);
  void charge(size_t text_bytes, int line);
  [[noreturn]] void fail(int line, const std::string& cause) const;

  Value root_;
  std::shared_ptr<const std::string> file_;
  std::vector<Frame> open_;
  int64_t max_bytes_;
  int64_t weight_bytes_ = 0;
};

}  // namespace shardsim::formats

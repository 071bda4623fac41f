#include "scenarios/models/probe_spec.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/formats/dtype_name.h"
#include "support/random.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::parse_dtype;
using formats::Value;

constexpr size_t max_dimensions = 32;
constexpr int max_repeat = 10'000;

void check_name(const Value& where, const std::string& name) {
  const bool printable = std::ranges::none_of(name, [](unsigned char c) { return c < ' '; });
  if (name.empty() || name.find('.') != std::string::npos || !printable) {
    where.fail("a name must not be empty, or hold a dot or a control character");
  }
}

Shape parse_shape(const Value& value) {
  if (!value.is_list()) value.fail_expecting("a shape such as [4, 8], or a parameter's full name");
  Shape shape;
  for (const Value& extent : value.items()) shape.push_back(extent.integer(0));
  if (shape.size() > max_dimensions || !checked_numel(shape)) {
    value.fail(
        concat("a shape may have ", max_dimensions, " dimensions and 2^40 elements at most"));
  }
  return shape;
}

Condition parse_condition(const Value& value) {
  value.allow_only({"steps", "micro_batches", "ranks"});
  const auto list = [&](std::string_view key) -> std::optional<std::vector<int64_t>> {
    const Value* given = value.find(key);
    if (given == nullptr) return std::nullopt;
    std::vector<int64_t> numbers;
    for (const Value& item : given->items()) numbers.push_back(item.integer(0));
    return numbers;
  };
  return {list("steps"), list("micro_batches"), list("ranks"), value.location()};
}

std::span<const Value> entries_at(const Value& map, std::string_view key) {
  const Value* given = map.find(key);
  return given != nullptr ? given->entries() : std::span<const Value>();
}

// Two passes, so that a layer may refer to a parameter that is declared after it.
class ProbeParser {
 public:
  explicit ProbeParser(DType dtype) : dtype_(dtype) {}

  ProbeSpec parse(const Value& layers) && {
    declare(layers, "");
    ProbeSpec spec{.layers = link(layers)};
    spec.parameters = std::move(parameters_);
    return spec;
  }

 private:
  void declare(const Value& layers, const std::string& prefix) {
    for (const Value& layer : layers.items()) {
      layer.allow_only({"name", "params", "frozen", "dtype", "reads", "repeat", "when", "leaf",
                        "extras", "layers"});
      check_name(layer, layer.at("name").text());
      const std::string path = prefix + layer.at("name").text();
      if (declarations_.contains(path) || !layer_paths_.insert(path).second) {
        layer.fail("the name '" + path + "' is taken");
      }
      const Value* frozen = layer.find("frozen");
      const bool trainable = frozen == nullptr || !frozen->boolean();
      for (const Value& param : entries_at(layer, "params")) {
        check_name(param, param.key());
        declarations_[path + "." + param.key()] = &param;
        slots_.push_back({path + "." + param.key(), &param, trainable, layer.find("dtype")});
      }
      if (const Value* children = layer.find("layers")) declare(*children, path + ".");
    }
    if (prefix.empty()) number_parameters();
  }

  void number_parameters() {
    std::map<int, DType> stated;
    for (const auto& [name, declaration, trainable, dtype] : slots_) {
      const Value& shape = follow_ties(*declaration);
      const auto [position, is_new] = positions_.try_emplace(&shape, parameters_.size());
      if (is_new) {
        parameters_.push_back({.name = name, .shape = parse_shape(shape), .dtype = dtype_});
      } else {
        parameters_[position->second].aliases.push_back(name);
      }
      if (!trainable) parameters_[position->second].trainable = false;
      if (dtype == nullptr) continue;
      const DType first = stated.try_emplace(position->second, parse_dtype(*dtype)).first->second;
      if (first != parse_dtype(*dtype)) {
        dtype->fail(concat("'", name, "' is tied to a parameter that is ", name_of(first)));
      }
      parameters_[position->second].dtype = first;
    }
  }

  const Value& follow_ties(const Value& start) const {
    const Value* value = &start;
    for (size_t hops = 0; value->is_scalar() && !value->as_number(); ++hops) {
      if (hops > declarations_.size()) start.fail("these ties form a circle; one needs a shape");
      const auto next = declarations_.find(value->text());
      if (next == declarations_.end()) fail_unknown(*value);
      value = next->second;
    }
    return *value;
  }

  [[noreturn]] void fail_unknown(const Value& name) const {
    formats::Names known;
    for (const auto& [path, declaration] : declarations_) known.emplace_back(path);
    name.fail_expecting(known.empty() ? "a parameter's full name"
                                      : concat("a parameter's full name, such as '",
                                               nearest(name.text(), known), "'"));
  }

  std::vector<ProbeLayer> link(const Value& layers) const {
    std::vector<ProbeLayer> linked;
    for (const Value& value : layers.items()) {
      ProbeLayer& layer = linked.emplace_back(ProbeLayer{.name = value.at("name").text()});
      for (const Value& param : entries_at(value, "params")) {
        layer.params.emplace_back(param.key(), positions_.at(&follow_ties(param)));
      }
      if (const Value* reads = value.find("reads")) {
        for (const Value& name : reads->items()) {
          if (!declarations_.contains(name.text())) fail_unknown(name);
          layer.reads.push_back(positions_.at(&follow_ties(name)));
        }
      }
      if (const Value* dtype = value.find("dtype")) parse_dtype(*dtype);
      if (const Value* repeat = value.find("repeat")) {
        layer.repeat = static_cast<int>(repeat->integer(0, max_repeat));
      }
      if (const Value* when = value.find("when")) layer.when = parse_condition(*when);
      if (const Value* leaf = value.find("leaf")) layer.leaf = leaf->boolean();
      if (const Value* extras = value.find("extras")) layer.extras = extras->boolean();
      if (const Value* children = value.find("layers")) layer.layers = link(*children);
    }
    return linked;
  }

  struct Slot {
    std::string name;
    const Value* declaration;
    bool trainable;
    const Value* dtype;
  };

  DType dtype_;

  std::vector<Slot> slots_;
  std::set<std::string> layer_paths_;
  std::map<std::string, const Value*> declarations_;
  std::map<const Value*, int> positions_;
  std::vector<ParameterSpec> parameters_;
};

}  // namespace

double probe_number(std::span<const int64_t> row, std::string_view purpose) {
  Random random = Random(0).fork(purpose);
  for (const int64_t token : row) random = random.fork(token);
  return 2 * random.uniform() - 1;
}

std::vector<float> probe_numbers(const Batch& batch, std::string_view purpose) {
  std::vector<float> numbers;
  numbers.reserve(batch.rows.size());
  for (const auto& row : batch.rows)
    numbers.push_back(static_cast<float>(probe_number(row, purpose)));
  return numbers;
}

bool Condition::holds(const Batch& batch) const {
  const auto allows = [](const std::optional<std::vector<int64_t>>& list, int64_t number) {
    return !list || std::ranges::count(*list, number) > 0;
  };
  return allows(steps, batch.step) && allows(micro_batches, batch.micro_batch) &&
         allows(ranks, batch.rank);
}

ProbeSpec parse_probe(const Value& layers, DType dtype) {
  ProbeSpec spec = ProbeParser(dtype).parse(layers);
  if (spec.parameters.empty()) layers.fail("a probe needs at least one layer with 'params'");
  return spec;
}

}  // namespace shardsim::models

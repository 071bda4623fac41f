#include "engine/coordinator.h"

#include <algorithm>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::engine {
namespace {

void sort_and_deduplicate(std::vector<int>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

}  // namespace

Coordinator::Coordinator(const Context& context, ModelLink& link)
    : context_(context), link_(link), gatherer_(context), policy_(context.config.zero, {}) {}

void Coordinator::synchronise(ModelLink::Removed removed) {
  if (link_.synchronise(removed)) start_afresh();
}

void Coordinator::start_afresh() {
  std::vector<int64_t> sizes;
  for (Parameter* each : link_.parameters()) {
    gatherer_.release(*each);
    sizes.push_back(each->layout.numel);
  }
  policy_ = FetchPolicy(context_.config.zero, sizes);
}

void Coordinator::begin_pass(Pass pass) {
  in_pass_ = true;
  carry_out(policy_.begin_pass(pass));
}

void Coordinator::unpin() {
  pin({});
}

void Coordinator::end_pass() {
  // The backward pass does not reach the entry of a leaf whose inputs need no gradient.
  leaf_.clear();
  leaf_depth_ = 0;
  unpin();
  carry_out(policy_.end_pass());
  gatherer_.wait_for_all();
  in_pass_ = false;
}

// A cached copy will not do: under qwZ it holds decoded values.
std::vector<Parameter*> Coordinator::open_scope(std::vector<int> ids, Scope scope) {
  sort_and_deduplicate(ids);
  for (const int id : ids) evict(id);
  std::vector<Parameter*> selected = select(ids);
  gatherer_.start(selected, Gatherer::Values::exact);
  expose(std::move(ids));
  editing_ = scope == Scope::edit;
  return selected;
}

void Coordinator::close_scope() {
  const std::vector<int> ids = pinned_;
  conceal_pinned();
  for (const int id : ids) evict(id);
  editing_ = false;
}

void Coordinator::invalidate(int id) {
  evict(id);
  parameter(id).secondary = {};
}

void Coordinator::evict(int id) {
  gatherer_.release(parameter(id));
  policy_.forget(id);
}

void Coordinator::conceal_pinned() {
  for (const int id : pinned_) link_.conceal(id);
  pinned_.clear();
}

void Coordinator::touch(std::span<const Touch> touches) {
  for (const Touch& touch : touches) require_allowed(touch);
  if (!std::ranges::all_of(touches, [&](const Touch& touch) { return is_pinned(touch.id); })) {
    std::vector<int> ids = leaf_;
    for (const Touch& touch : touches) {
      std::ranges::copy(link_.siblings(touch.id), std::back_inserter(ids));
    }
    pin(std::move(ids));
  }
  for (const Touch& touch : touches) report_use(parameter(touch.id));
}

void Coordinator::enter_leaf(std::span<const int> ids) {
  for (const int id : ids) require_in_scope(id);
  if (!in_pass_) return;
  leaf_.insert(leaf_.end(), ids.begin(), ids.end());
  // An inner leaf may run on some ranks only, and must then leave no mark.
  if (leaf_depth_++ == 0 || !std::ranges::all_of(ids, [&](int id) { return is_pinned(id); })) {
    pin(leaf_);
  }
}

void Coordinator::leave_leaf() {
  if (in_pass_ && --leaf_depth_ == 0) leaf_.clear();
}

std::vector<Parameter*> Coordinator::select(std::span<const int> ids) const {
  std::vector<Parameter*> selected;
  selected.reserve(ids.size());
  for (const int id : ids) selected.push_back(&parameter(id));
  return selected;
}

bool Coordinator::is_pinned(int id) const {
  return std::ranges::binary_search(pinned_, id);
}

void Coordinator::require_in_scope(int id) const {
  if (!in_pass_ && !is_pinned(id)) {
    throw std::runtime_error(concat(
        "'", parameter(id).name,
        "' is sharded; add it to the list given to Engine::", editing_ ? "edit" : "with_gathered"));
  }
}

void Coordinator::require_allowed(const Touch& touch) const {
  const std::string& name = parameter(touch.id).name;
  if (touch.access == Touch::Access::write && !editing_) {
    throw std::runtime_error(concat(
        "'", name, "' is sharded, so a write to it would be lost; write inside Engine::edit"));
  }
  if (touch.access == Touch::Access::reshape && link_.is_registered(touch.id, *touch.tensor)) {
    throw std::runtime_error(concat(
        "'", name, "' is sharded, so its shape is fixed; use Engine::resize, or a new parameter"));
  }
  require_in_scope(touch.id);
}

void Coordinator::pin(std::vector<int> ids) {
  sort_and_deduplicate(ids);
  if (context_.observer != nullptr) context_.observer->on_pin(names_of(select(ids)));
  const auto is_in_flight = [&](int id) {
    return parameter(id).state == Parameter::State::in_flight;
  };
  if (std::ranges::any_of(ids, is_in_flight)) context_.report(Event::read_in_flight);
  conceal_pinned();
  carry_out(policy_.request(ids));
  expose(std::move(ids));
}

void Coordinator::expose(std::vector<int> ids) {
  pinned_ = std::move(ids);
  for (const int id : pinned_) {
    gatherer_.wait(parameter(id));
    link_.expose(id);
  }
}

void Coordinator::carry_out(const FetchPolicy::Decision& decision) {
  for (const int id : decision.release) gatherer_.release(parameter(id));
  gatherer_.start(select(decision.fetch), Gatherer::Values::for_a_pass);
  gatherer_.start(select(decision.prefetch), Gatherer::Values::for_a_pass);
}

void Coordinator::report_use(const Parameter& used) const {
  if (context_.observer == nullptr) return;
  const Communicator& communicator = context_.communicator;
  context_.observer->on_use({.name = used.name,
                             .values = used.whole.elements(),
                             .gathered_from = used.gathered_from_secondary
                                                  ? used.layout.secondary_group(communicator.rank())
                                                  : communicator.world(),
                             .from_secondary_shards = used.gathered_from_secondary});
}

}  // namespace shardsim::engine

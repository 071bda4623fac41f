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

Coordinator::Coordinator(const Context& context, const ZeroConfig& config, ModelLink& link,
                         Observer* observer)
    : context_(context),
      config_(config),
      link_(link),
      observer_(observer),
      gatherer_(context),
      policy_(config, {}) {}

void Coordinator::synchronise() {
  if (!link_.synchronise()) return;
  std::vector<int64_t> sizes;
  for (Parameter* each : link_.parameters()) {
    gatherer_.discard(*each);
    sizes.push_back(each->layout.numel);
  }
  policy_ = FetchPolicy(config_, sizes);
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

void Coordinator::open_scope(std::vector<int> ids) {
  sort_and_deduplicate(ids);
  gathered_for_scope_ = select(ids);
  std::erase_if(gathered_for_scope_,
                [](const Parameter* each) { return each->state != Parameter::State::released; });
  gatherer_.start(gathered_for_scope_);
  expose(std::move(ids));
}

void Coordinator::close_scope() {
  conceal_pinned();
  for (Parameter* each : gathered_for_scope_) gatherer_.discard(*each);
  gathered_for_scope_.clear();
}

void Coordinator::invalidate(int id) {
  Parameter& changed = parameter(id);
  gatherer_.discard(changed);
  changed.secondary = {};
  policy_.forget(id);
}

void Coordinator::conceal_pinned() {
  for (const int id : pinned_) link_.conceal(id);
  pinned_.clear();
}

void Coordinator::touch(std::span<const Touch> touches) {
  for (const auto& [id, tensor, access] : touches) {
    if (access == Touch::Access::write ||
        (access == Touch::Access::reshape && link_.is_registered(id, *tensor))) {
      throw std::runtime_error(concat("'", parameter(id).name,
                                      "' is sharded, so a write to it would ",
                                      "be lost; change it before the engine takes the model"));
    }
    require_in_scope(id);
  }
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
    throw std::runtime_error(
        concat("'", parameter(id).name,
               "' is sharded; add it to the list given to Engine::with_gathered"));
  }
}

void Coordinator::pin(std::vector<int> ids) {
  sort_and_deduplicate(ids);
  if (observer_ != nullptr) observer_->on_pin(names_of(select(ids)));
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
  gatherer_.start(select(decision.fetch));
  gatherer_.start(select(decision.prefetch));
}

void Coordinator::report_use(const Parameter& used) const {
  if (observer_ == nullptr) return;
  const Communicator& communicator = context_.communicator;
  observer_->on_use({.name = used.name,
                     .values = used.whole.span(),
                     .gathered_from = used.gathered_from_secondary
                                          ? used.layout.secondary_group(communicator.rank())
                                          : communicator.world(),
                     .from_secondary_shards = used.gathered_from_secondary});
}

}  // namespace shardsim::engine

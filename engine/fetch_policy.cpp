#include "engine/fetch_policy.h"

#include <algorithm>

namespace shardsim::engine {

FetchPolicy::FetchPolicy(const ZeroConfig& config, std::span<const int64_t> sizes)
    : config_(config) {
  int64_t persistent_numel = 0;
  for (const int64_t numel : sizes) {
    const bool persistent = numel <= config.persistent_parameter_numel &&
                            numel <= config.persistent_total_numel - persistent_numel;
    if (persistent) persistent_numel += numel;
    entries_.push_back({.numel = numel, .persistent = persistent});
  }
}

FetchPolicy::Decision FetchPolicy::begin_pass(Pass pass) {
  pass_ = pass;
  on_trace_ = true;
  prefetch_cursor_ = 0;
  Decision decision;
  for (int id = 0; id < std::ssize(entries_); ++id) {
    if (entries_[id].persistent && !entries_[id].gathered) {
      entries_[id].gathered = true;
      decision.prefetch.push_back(id);
    }
  }
  return decision;
}

FetchPolicy::Decision FetchPolicy::request(const std::vector<int>& ids) {
  Decision decision;
  if (on_trace_ && (position() == std::ssize(trace()) ||
                    !std::ranges::equal(trace()[position()], ids, {}, &Use::id))) {
    on_trace_ = false;
    release_all_but(ids, decision);
  }
  for (const int id : ids) set_reason(entries_[id], Reason::none);
  unpin_previous(ids, decision);

  std::vector<Use>& uses = recording_.emplace_back();
  for (const int id : ids) {
    uses.push_back({.id = id});
    if (!entries_[id].gathered) decision.fetch.push_back(id);
    entries_[id].gathered = true;
  }
  if (on_trace_) prefetch(decision);
  return decision;
}

FetchPolicy::Decision FetchPolicy::end_pass() {
  Decision decision;
  release_all_but({}, decision);
  if (!on_trace_ || position() != std::ssize(trace())) {
    annotate(recording_);
    trace().swap(recording_);
  }
  recording_.clear();
  return decision;
}

void FetchPolicy::annotate(Trace& trace) const {
  struct LastUse {
    Use* use = nullptr;
    int64_t numel_after = 0;
  };
  std::vector<LastUse> last(entries_.size());
  int64_t numel_before = 0;
  for (int at = 0; at < std::ssize(trace); ++at) {
    int64_t numel_after = numel_before;
    for (const Use& use : trace[at]) numel_after += entries_[use.id].numel;
    for (Use& use : trace[at]) {
      if (const LastUse& previous = last[use.id]; previous.use != nullptr) {
        use.kept_from_before =
            numel_before - previous.numel_after < config_.max_reuse_distance_numel;
        previous.use->reused_soon = use.kept_from_before;
        previous.use->next = at;
      }
      last[use.id] = {&use, numel_after};
    }
    numel_before = numel_after;
  }
}

void FetchPolicy::unpin_previous(const std::vector<int>& ids, Decision& decision) {
  if (recording_.empty()) return;
  for (const Use& use : on_trace_ ? trace()[position() - 1] : recording_.back()) {
    Entry& entry = entries_[use.id];
    if (entry.persistent || !entry.gathered || std::ranges::binary_search(ids, use.id)) continue;
    if (use.reused_soon && fits(entry)) {
      set_reason(entry, Reason::kept);
      entry.awaited_at = use.next;
    } else {
      entry.gathered = false;
      decision.release.push_back(use.id);
    }
  }
}

// Walks the trace once in a pass, and pauses wherever it cannot go on yet.
void FetchPolicy::prefetch(Decision& decision) {
  prefetch_cursor_ = std::max(prefetch_cursor_, position());
  for (; prefetch_cursor_ < std::ssize(trace()); ++prefetch_cursor_) {
    for (const Use& use : trace()[prefetch_cursor_]) {
      Entry& entry = entries_[use.id];
      if (entry.gathered) {
        const bool awaited = entry.reason != Reason::none && entry.awaited_at == prefetch_cursor_;
        if (entry.persistent || awaited || use.kept_from_before) continue;
        return;  // It will be released before this use, and can be fetched again only then.
      }
      if (prefetched_numel_ >= config_.prefetch_numel || !fits(entry)) return;
      entry.gathered = true;
      entry.awaited_at = prefetch_cursor_;
      set_reason(entry, Reason::prefetched);
      decision.prefetch.push_back(use.id);
    }
  }
}

void FetchPolicy::release_all_but(const std::vector<int>& ids, Decision& decision) {
  for (int id = 0; id < std::ssize(entries_); ++id) {
    Entry& entry = entries_[id];
    if (entry.persistent || !entry.gathered || std::ranges::binary_search(ids, id)) continue;
    set_reason(entry, Reason::none);
    entry.gathered = false;
    decision.release.push_back(id);
  }
}

void FetchPolicy::set_reason(Entry& entry, Reason reason) {
  if (entry.reason == Reason::prefetched) prefetched_numel_ -= entry.numel;
  if (entry.reason == Reason::kept) kept_numel_ -= entry.numel;
  entry.reason = reason;
  if (reason == Reason::prefetched) prefetched_numel_ += entry.numel;
  if (reason == Reason::kept) kept_numel_ += entry.numel;
}

bool FetchPolicy::fits(const Entry& entry) const {
  return prefetched_numel_ + kept_numel_ + entry.numel <= config_.max_live_numel;
}

}  // namespace shardsim::engine

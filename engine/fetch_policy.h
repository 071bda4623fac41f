#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/config.h"

namespace shardsim::engine {

enum class Pass { training, evaluation };

// Decides which parameters are gathered when. It moves no data, and knows only sizes and the
// order of requests, which all ranks share, so all ranks decide alike.
//
// A pass is a sequence of requests. While it repeats the previous pass of its kind, that trace
// tells what to prefetch and what to keep. Parameters are numbered by their position in `sizes`.
class FetchPolicy {
 public:
  // To be carried out in this order. `fetch` is needed now, and `prefetch` later.
  struct Decision {
    std::vector<int> release;
    std::vector<int> fetch;
    std::vector<int> prefetch;
  };

  // Nothing is gathered at first.
  FetchPolicy(const ZeroConfig& config, std::span<const int64_t> sizes);

  Decision begin_pass(Pass pass);
  // Pins these parameters, which are sorted, in place of the ones before.
  Decision request(const std::vector<int>& ids);
  // Leaves only the persistent parameters gathered.
  Decision end_pass();
  bool is_persistent(int id) const { return entries_[id].persistent; }
  // Between passes: the caller has released this parameter.
  void forget(int id) { entries_[id].gathered = false; }

 private:
  // Why a parameter that is not in use is gathered. The last two count against the live budget.
  enum class Reason { none, prefetched, kept };

  struct Entry {
    int64_t numel = 0;
    bool persistent = false;
    bool gathered = false;
    Reason reason = Reason::none;
    int awaited_at = 0;  // The request that it is prefetched or kept for.
  };

  struct Use {
    int id = 0;
    // The request that uses it next, and whether that is within the reuse distance.
    int next = -1;
    bool reused_soon = false;
    bool kept_from_before = false;
  };

  using Trace = std::vector<std::vector<Use>>;

  void annotate(Trace& trace) const;
  void unpin_previous(const std::vector<int>& ids, Decision& decision);
  void prefetch(Decision& decision);
  void release_all_but(const std::vector<int>& ids, Decision& decision);
  void set_reason(Entry& entry, Reason reason);
  bool fits(const Entry& entry) const;
  int position() const { return static_cast<int>(recording_.size()); }
  Trace& trace() { return traces_[static_cast<size_t>(pass_)]; }

  ZeroConfig config_;
  std::vector<Entry> entries_;
  std::array<Trace, 2> traces_;
  Pass pass_ = Pass::training;
  Trace recording_;
  bool on_trace_ = false;
  int prefetch_cursor_ = 0;
  int64_t prefetched_numel_ = 0;
  int64_t kept_numel_ = 0;
};

}  // namespace shardsim::engine

#pragma once

#include <vector>

#include "engine/fetch_policy.h"
#include "engine/gatherer.h"
#include "engine/interception.h"
#include "engine/model_link.h"

namespace shardsim::engine {

// Gather on touch: turns what operators touch into requests, and carries out the policy's answers.
// Only pinned parameters are readable, so no result or error can depend on what is cached.
class Coordinator final : public TouchHandler {
 public:
  enum class Scope { read, edit };

  Coordinator(const Context& context, ModelLink& link);

  // Follows the module tree, and starts afresh if it changed. Collective.
  void synchronise(ModelLink::Removed removed = ModelLink::Removed::drop);
  // Releases everything, and forgets the traces.
  void start_afresh();

  void begin_pass(Pass pass);
  // Between forward and backward.
  void unpin();
  void end_pass();

  // Outside a pass: gathers the exact values of these parameters, and refuses touches of the
  // others. Returns each once, in the order of ids.
  std::vector<Parameter*> open_scope(std::vector<int> ids, Scope scope);
  void close_scope();

  // The parameter's shards have changed, so its copies are stale.
  void invalidate(int id);
  // Makes all parameters unreadable, without communicating.
  void conceal_pinned();

  int find(const at::Tensor& tensor) const override { return link_.find(tensor); }
  void touch(std::span<const Touch> touches) override;
  void enter_leaf(std::span<const int> ids) override;
  void leave_leaf() override;

 private:
  Parameter& parameter(int id) const { return *link_.parameters()[id]; }
  std::vector<Parameter*> select(std::span<const int> ids) const;
  bool is_pinned(int id) const;
  void require_in_scope(int id) const;
  void require_allowed(const Touch& touch) const;
  void evict(int id);
  void pin(std::vector<int> ids);
  void expose(std::vector<int> ids);
  void carry_out(const FetchPolicy::Decision& decision);
  void report_use(const Parameter& used) const;

  Context context_;
  ModelLink& link_;
  Gatherer gatherer_;
  FetchPolicy policy_;

  bool in_pass_ = false;
  std::vector<int> pinned_;  // Sorted.
  std::vector<int> leaf_;    // What the open leaves hold.
  int leaf_depth_ = 0;
  bool editing_ = false;
};

}  // namespace shardsim::engine

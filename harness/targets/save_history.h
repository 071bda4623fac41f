#pragma once

#include <algorithm>
#include <list>

#include "harness/checks/expectation.h"

namespace shardsim::harness {

// The checkpoints that the disk should hold. A save that no rank saw finish may be visible and not
// yet durable, so the one that it replaced is remembered: a power loss may bring that back.
class SaveHistory {
 public:
  void add(const std::string& tag, Checkpoint saved, bool was_acknowledged) {
    if (was_acknowledged) saves_.remove_if([&](const Save& it) { return it.tag == tag; });
    saves_.push_front({tag, std::move(saved), was_acknowledged});
  }

  // The newest first.
  std::vector<std::string> tags() const {
    std::vector<std::string> tags;
    for (const Save& save : saves_) {
      if (std::ranges::count(tags, save.tag) == 0) tags.push_back(save.tag);
    }
    return tags;
  }

  Checkpoint* find(const std::string& tag) {
    const auto save = newest(tag);
    return save == saves_.end() ? nullptr : &save->checkpoint;
  }

  void lose_power() {
    for (Save& save : saves_) save.may_be_undone = !save.was_acknowledged;
  }

  // Forgets the tag's saves that a power loss has undone. Any other stays due, found or not.
  template <typename IsOnDisk>
  void forget_undone(const std::string& tag, const IsOnDisk& is_on_disk) {
    auto save = newest(tag);
    while (save != saves_.end() && save->may_be_undone && !is_on_disk(save->checkpoint)) {
      saves_.erase(save);
      save = newest(tag);
    }
    if (save != saves_.end()) save->may_be_undone = false;
  }

 private:
  struct Save {
    std::string tag;
    Checkpoint checkpoint;
    bool was_acknowledged = false;  // To any rank.
    bool may_be_undone = false;
  };

  std::list<Save>::iterator newest(const std::string& tag) {
    return std::ranges::find(saves_, tag, &Save::tag);
  }

  std::list<Save> saves_;  // The newest first.
};

}  // namespace shardsim::harness

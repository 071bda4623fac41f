// Helpers for tests only.
#pragma once

#include "engine/testing.h"
#include "sim/cluster.h"

namespace shardsim {

using RankTask = std::function<void(const Platform&)>;

inline std::vector<sim::Incident> on_ranks(const RankTask& task, int ranks = 6,
                                           Storage* storage = nullptr) {
  return sim::Cluster({.topology = {ranks, 4}, .jobs = 2, .storage = storage}).run(task).incidents;
}

inline void expect_no_incident(const RankTask& task, int ranks = 6, Storage* storage = nullptr) {
  for (const sim::Incident& incident : on_ranks(task, ranks, storage)) {
    ADD_FAILURE() << incident.message;
  }
}

}  // namespace shardsim

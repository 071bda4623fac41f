// `recovery`: after a fault, its promise is kept.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "harness/checks/results.h"
#include "harness/observations/observation.h"
#include "scenarios/job.h"

namespace shardsim::harness {

// A checkpoint, as the checks expect to find it.
struct Saved {
  Job job;
  State state;
  std::vector<sim::FiredFault> damage;
};

// The error that a load is due to end in.
struct Refusal {
  // For `tag`, which holds `saved`, or nothing if that is null.
  static Refusal of(const std::string& tag, const Saved* saved);

  bool is_given_by(const std::string& error) const;

  std::vector<std::string> files;  // It names one of these. None if the load should succeed.
  bool absent = false;
};

// An operation in which a fault stopped the job: every other rank's error names a culprit, or is
// the refusal that was due with or without the fault.
void check_stop(const Job& job, const Observation& observed, const Refusal& due, Results& results);

// A step in which a gradient was spoiled: every rank says that it skipped it.
void check_skip(const Job& job, const Observation& observed, Results& results);

// A load of `tag`, which should hold `saved`, or nothing if that is null. It is refused on every
// rank, naming the file, if and only if that is absent or damaged. True if it was not refused.
bool check_load(const std::string& tag, const Saved* saved, const Observation& observed,
                Results& results);

// The same for a save that a stop cut short, which left `attempted` or the earlier one. True if it
// left `attempted`, as it must have if any rank was told so.
bool check_interrupted_save(const std::string& tag, const Saved* earlier, const Saved& attempted,
                            bool acknowledged, const Observation& loaded, Results& results);

// A checkpoint that was not being written when the job stopped is as it was.
void check_survived(const std::string& tag, const Saved* saved, const Observation& loaded,
                    Results& results);

}  // namespace shardsim::harness

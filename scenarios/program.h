#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "scenarios/job.h"
#include "scenarios/models/change.h"

namespace shardsim::scenarios {

struct Operation {
  // What a target has to do for it.
  enum class Kind { train, evaluate, export_model, change, save, restart };

  Kind kind = Kind::train;
  int64_t count = 1;
  std::string name;  // Of an export, or the tag of a checkpoint.
  std::function<void(models::Planner&)> change;
  int writer = 0;                // The rank that a change needs to be real.
  std::filesystem::path source;  // The folder that a change reads, if any.
  // Of the job that a restart begins.
  int dp = 1;
  int hpz = 1;
  bool from_newest = false;  // `name` is then only the tag that it takes if nothing goes wrong.
  std::string_view keyword;  // As in the file.
  formats::Location location;
};

inline constexpr int max_dp = 16384;
inline constexpr int64_t max_operation_count = 1'000'000'000;

// What a program should make of a job, operation by operation. It computes no values.
class Timeline {
 public:
  explicit Timeline(Job start) : job_(std::move(start)) {}

  const Job& job() const { return job_; }
  // Empty if nothing has been saved.
  const std::string& newest_tag() const { return newest_tag_; }
  bool has_saved(const std::string& tag) const { return saved_.contains(tag); }

  // Throws InputError if the change does not suit the model.
  models::Plan plan(const Operation& change) const;
  // Moves past the operation, or past `count` steps of it.
  void follow(const Operation& operation, int64_t count);
  void retype(size_t parameter, DType dtype) {
    models::parameters_of(job_.model)[parameter].dtype = dtype;
  }
  // A restart from this job, which is a checkpoint's.
  void restart(const Operation& operation, Job from);

 private:
  Job job_;
  std::map<std::string, Job> saved_;
  std::string newest_tag_;
};

// Calls `visit` with each operation, and the job as it is afterwards.
void walk_program(const Job& start, std::span<const Operation> program,
                  const std::function<void(const Operation&, const Job&)>& visit);

// How a program is fitted to another number of ranks than it was written for.
struct Fitting {
  bool wraps_ranks = false;  // A rank or an hpZ that does not fit is made to.
  std::optional<int> max_restart_dp;
};

// Checks each operation against the job that it will meet. Throws InputError.
std::vector<Operation> parse_program(const formats::Value& program, const Job& start,
                                     const Fitting& fitting, std::vector<std::string>& notes);

}  // namespace shardsim::scenarios

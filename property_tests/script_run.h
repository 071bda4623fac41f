// Runs scripts that are tests: whole, at their own size, quietly, and without isolation.
#pragma once

#include "harness/targets/python/framework_run.h"
#include "support/formats/input_error.h"

namespace shardsim::fuzz {

// The source that a script case describes. Throws InputError.
std::string script_of(const nlohmann::ordered_json& script_case, const formats::Location& where,
                      harness::python::ForkServer& server);

// Such a source, in a folder of its own.
harness::Report run_written_script(const std::string& source,
                                   const nlohmann::ordered_json& script_case,
                                   const harness::python::RankSelection& selection, int jobs,
                                   harness::python::ForkServer& server,
                                   const harness::OnObserved& on_observed = {});

// A file that judges its own values, so it is watched only for errors, hangs and races.
harness::Report run_for_errors(const std::string& file, const std::vector<std::string>& arguments,
                               int dp, harness::python::ForkServer& server);

}  // namespace shardsim::fuzz

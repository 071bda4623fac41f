#include "cli/own_job.h"

#include "bridge/resources.h"
#include "formats/document.h"
#include "formats/file.h"
#include "planning/hazards.h"
#include "planning/miniature.h"
#include "support/text.h"

namespace shardsim::cli {

Task prepare_own_job(const CommonArguments& common, const planning::JobFiles& files,
                     const scenarios::Overrides& overrides) {
  const planning::Blueprint job = read_blueprint(files, overrides);
  planning::Miniature miniature = make_miniature(job, files.model);
  if (overrides.seed) miniature.scenario["seed"] = *overrides.seed;
  const std::string folder = common.out.value_or("out");
  formats::require_writable_folder(folder);
  const std::string file =
      write_scenario(folder, "miniature", formats::format_yaml(miniature.scenario));
  Task task = std::move(prepare_tasks(common, {file}, {})[0]);

  // The miniature's own notes would repeat those on the user's files.
  std::vector<std::string>& notes = task.scenario.notes = job.notes;
  std::ranges::copy(miniature.notes, std::back_inserter(notes));
  for (const planning::Hazard& hazard :
       find_hazards(job, forecast(job), bridge::resource("regressions"))) {
    if (hazard.regression.empty() && hazard.kind != "hpz_does_not_divide") continue;
    notes.push_back(
        concat("hazard at full size, ", hazard.message,
               hazard.parameters.empty() ? "" : " (" + hazard.describe_parameters() + ")"));
  }
  return task;
}

std::string engine_caveat(const CommonArguments& common, const planning::JobFiles& files,
                          const scenarios::Overrides& overrides) {
  return concat(
      "this ran on shardsim's own engine, and proves nothing about DeepSpeed. To test the "
      "installed release (or add ==VERSION): ",
      shell_word(common.program), " run --config ", shell_word(files.config), " --model ",
      shell_word(files.model), files.lora.empty() ? "" : " --lora " + shell_word(files.lora),
      files.recompute ? " --recompute" : "", flags_of(overrides), " --target deepspeed");
}

}  // namespace shardsim::cli

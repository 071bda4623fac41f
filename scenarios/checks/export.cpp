#include "models/hugging_face.h"
#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"

namespace shardsim::scenarios {

void check_export(const Scenario& scenario, const models::Weights& live,
                  const std::filesystem::path& folder, Ledger& ledger) {
  ledger.count(Check::exported, std::ssize(live));
  try {
    // Loading it as a model checks the names and the shapes.
    const auto stored = models::locate_weights(folder, scenario.parameters());
    Mismatches wrong(scenario, Check::exported);
    for (size_t p = 0; p < stored.size(); ++p) {
      wrong.compare_exactly(p, "exported weight", formats::read_floats(stored[p]), live[p]);
    }
    wrong.report(ledger);
  } catch (const formats::InputError& error) {
    ledger.add(Check::exported, {0}, "", error.what());
  }
}

}  // namespace shardsim::scenarios

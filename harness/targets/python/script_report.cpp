#include "harness/targets/python/script_report.h"

namespace shardsim::harness::python {

Json to_json(const ScriptReport& report) {
  Json json = to_json(report.run);
  json["script"] = report.run.scenario;
  for (const char* key : {"scenario", "evaluations", "exports", "memory"}) json.erase(key);
  Json made = Json::array();
  Json left_out = Json::object();
  for (size_t i = 0; i < value_check_names.size(); ++i) {
    const std::string& obstacle = report.coverage[i].obstacle;
    if (report.coverage[i].is_whole()) made.push_back(value_check_names[i]);
    if (!obstacle.empty()) left_out[std::string(value_check_names[i])] = obstacle;
  }
  json.update(Json{{"arguments", report.arguments},
                   {"checks_made", made},
                   {"checks_not_made", left_out},
                   {"accommodations", report.accommodations},
                   {"logs", report.logs}});
  return json;
}

}  // namespace shardsim::harness::python

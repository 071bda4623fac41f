// The results of `validate` are formed in one process and may be shown by another, so they travel
// as news, which is JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "validation/session.h"

namespace shardsim::cli {

using News = nlohmann::ordered_json;

News news_of_start(int processes);
News news_of(const validation::Source& source, validation::Validation validation, double seconds);
News news_of(const validation::Ending& ending);

// For the process that started mpirun. Thread-safe.
void relay(const News& news);
// Nothing for a line of other output.
std::optional<News> parse_relayed(std::string line);

}  // namespace shardsim::cli

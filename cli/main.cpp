#include <filesystem>

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "property_tests/worker.h"
#include "support/formats/input_error.h"

namespace shardsim::cli {
namespace {

ExitCode guarded_dispatch(int argc, char** argv) {
  try {
    if (argc != 2 || argv[1] != fuzz::worker_argument) return dispatch(argc, argv);
    fuzz::serve();
    return ExitCode::pass;
  } catch (const formats::InputError& error) {
    return fail(ExitCode::bad_input, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(ExitCode::bad_input, error.path1().string() + ": " + error.code().message());
  } catch (const std::exception& error) {
    return fail(ExitCode::inconclusive,
                std::string("the run could not be checked: ") + error.what());
  }
}

}  // namespace
}  // namespace shardsim::cli

int main(int argc, char** argv) {
  shardsim::cli::handle_signals();
  return static_cast<int>(shardsim::cli::guarded_dispatch(argc, argv));
}

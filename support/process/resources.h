// What lies beside the program.
#pragma once

#include <filesystem>
#include <string>

namespace shardsim {

// A path of the source that cmake/Install.cmake ships.
std::filesystem::path resource(const std::string& name);

// SHARDSIM_PYTHON, or else the interpreter whose PyTorch the program was built against.
std::string base_python();

}  // namespace shardsim

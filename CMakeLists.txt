cmake_minimum_required(VERSION 3.22)
project(shardsim VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

option(SHARDSIM_TESTS "Define the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(Dependencies)
include(Targets)

# From the bottom layer up; docs/architecture.md says what each one is for.
add_subdirectory(support)
add_subdirectory(formats)
add_subdirectory(kernels)
add_subdirectory(engine/platform)
add_subdirectory(sim)
add_subdirectory(engine)
add_subdirectory(engine/mpi)
add_subdirectory(models)
add_subdirectory(scenarios)
add_subdirectory(property_tests)
add_subdirectory(validation)
add_subdirectory(cli)
add_subdirectory(examples)

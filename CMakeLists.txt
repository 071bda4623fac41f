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
include(Gpu)
include(Targets)

if(SHARDSIM_TESTS)
  execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/ci/layers.py COMMAND_ERROR_IS_FATAL ANY)
endif()

# From the bottom layer up; docs/architecture.md says what each one is for.
add_subdirectory(support)
add_subdirectory(support/formats)
add_subdirectory(support/process)
add_subdirectory(kernels)
if(NOT SHARDSIM_CUDA_LACKS)
  add_subdirectory(kernels/cuda)
else()
  add_custom_target(cuda_kernels
    COMMAND ${CMAKE_COMMAND} -E echo "this build lacks ${SHARDSIM_CUDA_LACKS}"
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
endif()
add_subdirectory(engine/platform)
add_subdirectory(sim)
add_subdirectory(engine)
add_subdirectory(engine/mpi)
if(NOT SHARDSIM_NCCL_LACKS)
  add_subdirectory(engine/cuda)
endif()
add_subdirectory(scenarios/models)
add_subdirectory(scenarios)
add_subdirectory(harness)
add_subdirectory(planning)
add_subdirectory(property_tests)
add_subdirectory(cli)
add_subdirectory(examples)

include(Install)

# What ci/release runs.
add_custom_target(release_programs)
foreach(program shardsim cuda_kernels ranks_on_nccl stock_layers stock_layers_on_gpus)
  if(TARGET ${program})
    add_dependencies(release_programs ${program})
  endif()
endforeach()

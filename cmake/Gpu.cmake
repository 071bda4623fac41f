# Looks for CUDA and NCCL. SHARDSIM_CUDA_LACKS and SHARDSIM_NCCL_LACKS say what is missing, if any.

option(SHARDSIM_CUDA "Build the CUDA and NCCL back ends, if their toolkits are found" ON)

set(SHARDSIM_CUDA_LACKS "the CUDA toolkit, release 12.1 or later")
if(SHARDSIM_CUDA)
  find_package(CUDAToolkit 12.1 QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  # The last one is also kept as PTX, for later GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for: 80 or later")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  enable_language(CUDA)
  # CMake knows these only from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  add_library(shardsim::cuda_headers INTERFACE IMPORTED)
  target_include_directories(shardsim::cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
  set(SHARDSIM_CUDA_LACKS "")
endif()

# A process loads only one NCCL, so it must be PyTorch's own, if that has one.
set(nccl_hints
  ${SHARDSIM_TORCH_DIR}/../nvidia/nccl ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_TARGET_DIR})
find_path(nccl_headers nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include NO_CACHE)
find_library(nccl_library NAMES libnccl.so.2 nccl NAMES_PER_DIR
  HINTS ${nccl_hints} PATH_SUFFIXES lib lib64 NO_CACHE)
set(SHARDSIM_NCCL_LACKS "${SHARDSIM_CUDA_LACKS}")
if(NOT SHARDSIM_NCCL_LACKS)
  set(SHARDSIM_NCCL_LACKS "NCCL, release 2.22 or later")
  if(nccl_headers AND nccl_library)
    file(STRINGS ${nccl_headers}/nccl.h nccl_version REGEX "^#define NCCL_VERSION_CODE ")
    string(REGEX MATCH "[0-9]+" nccl_version "${nccl_version}")
  endif()
  if(nccl_version GREATER_EQUAL 22200)
    # By itself, so that it is not shadowed by another in the toolkit.
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/nccl)
    file(CREATE_LINK ${nccl_headers}/nccl.h ${PROJECT_BINARY_DIR}/nccl/nccl.h SYMBOLIC)
    target_include_directories(shardsim::cuda_headers BEFORE INTERFACE ${PROJECT_BINARY_DIR}/nccl)
    add_library(NCCL::NCCL SHARED IMPORTED)
    set_target_properties(NCCL::NCCL PROPERTIES IMPORTED_LOCATION ${nccl_library})
    set(SHARDSIM_NCCL_LACKS "")
  endif()
endif()

# The emulation changes stacks and uses AddressSanitizer, and ThreadSanitizer allows neither.
if(SHARDSIM_TESTS AND NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES "sanitize=thread")
  set(SHARDSIM_EMULATES_CUDA ON)
endif()

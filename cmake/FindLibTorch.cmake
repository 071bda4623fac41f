# Defines LibTorch::LibTorch from the PyTorch package folder in SHARDSIM_TORCH_DIR.
#
# PyTorch's own TorchConfig.cmake is not used: it demands a matching CUDA toolkit for a pip build
# and Protobuf for a conda build, and the engine needs neither.

set(SHARDSIM_TORCH_DIR "" CACHE PATH "The folder of the Python package torch, or of a LibTorch")

# A conda build keeps its headers in the prefix: PREFIX/lib/python3.x/site-packages/torch.
find_path(torch_headers ATen/ATen.h
  PATHS ${SHARDSIM_TORCH_DIR}/include ${SHARDSIM_TORCH_DIR}/../../../../include
  NO_DEFAULT_PATH NO_CACHE)
find_library(torch_cpu_library torch_cpu PATHS ${SHARDSIM_TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE)
find_library(torch_c10_library c10 PATHS ${SHARDSIM_TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS torch_cpu_library torch_c10_library torch_headers
  REASON_FAILURE_MESSAGE "Set SHARDSIM_TORCH_DIR, or build with ./shardsim, which installs it.")

# Only LibTorch's own folders go on the include path, so that nothing else in a conda prefix can
# shadow the system's libraries.
set(torch_include ${PROJECT_BINARY_DIR}/libtorch)
file(MAKE_DIRECTORY ${torch_include})
foreach(folder ATen c10 caffe2 fmt torch)
  file(CREATE_LINK ${torch_headers}/${folder} ${torch_include}/${folder} SYMBOLIC)
endforeach()

file(REAL_PATH ${torch_cpu_library} torch_cpu_library)
file(REAL_PATH ${torch_c10_library} torch_c10_library)

add_library(LibTorch::LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch::LibTorch INTERFACE
  ${torch_include} ${torch_include}/torch/csrc/api/include)
target_link_libraries(LibTorch::LibTorch INTERFACE ${torch_cpu_library} ${torch_c10_library})
# A conda build needs the newer libstdc++ beside it, which the loader finds and the linker does not.
target_link_options(LibTorch::LibTorch INTERFACE LINKER:--allow-shlib-undefined)

# LibTorch's CUDA operators, if it has them. They register themselves, so nothing refers to them.
add_library(LibTorch::Cuda INTERFACE IMPORTED)
find_library(torch_cuda_library torch_cuda PATHS ${SHARDSIM_TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE)
if(torch_cuda_library)
  set(SHARDSIM_TORCH_HAS_CUDA ON)
  file(REAL_PATH ${torch_cuda_library} torch_cuda_library)
  target_link_libraries(LibTorch::Cuda INTERFACE
    -Wl,--push-state,--no-as-needed ${torch_cuda_library} -Wl,--pop-state)
endif()

set(kernel_sources move.cu optimizer.cu quantize.cu sum.cu)
# A program links shardsim::cuda, or else one of the emulations, for the kernels and the runtime.
shardsim_layer(cuda_queue SOURCES queue.cpp LAYERS kernels PUBLIC shardsim::cuda_headers)

add_library(shardsim_cuda STATIC ${kernel_sources})
add_library(shardsim::cuda ALIAS shardsim_cuda)
target_link_libraries(shardsim_cuda PUBLIC shardsim::cuda_queue CUDA::cudart_static)
# 554 is about a conversion that a constraint has removed.
target_compile_options(shardsim_cuda PRIVATE
  --fmad=false --expt-relaxed-constexpr --generate-line-info --diag-suppress=554)

if(NOT SHARDSIM_TESTS)
  return()
endif()

add_library(cuda_tests OBJECT bandwidth_bench.cpp cuda_test.cpp main_test.cpp)
shardsim_compile_options(cuda_tests)
target_link_libraries(cuda_tests PUBLIC
  shardsim::cuda_queue GTest::gmock nlohmann_json::nlohmann_json)

# It needs only the C library and the driver, so it can be built here and run elsewhere.
shardsim_program(cuda_kernels LIBRARIES cuda_tests agreement_tests shardsim::cuda)
target_link_options(cuda_kernels PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
gtest_discover_tests(cuda_kernels PROPERTIES LABELS gpu TIMEOUT 600)

if(SHARDSIM_EMULATES_CUDA)
  add_subdirectory(emulation)
endif()

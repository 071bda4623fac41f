list(TRANSFORM kernel_sources PREPEND ../)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;kernels/cuda/emulation/language.h;-fno-strict-aliasing;-Wno-unknown-pragmas")

add_library(cuda_double OBJECT grid.cpp heap.cpp runtime.cpp streams.cpp)
add_library(emulated_kernels OBJECT ${kernel_sources})
add_library(sanitized_kernels OBJECT ${kernel_sources})
foreach(target cuda_double emulated_kernels sanitized_kernels)
  shardsim_compile_options(${target})
  target_link_libraries(${target} PUBLIC shardsim::cuda_queue)
endforeach()

# The check of alignment stands in for the fault that a GPU raises.
set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)
target_compile_options(sanitized_kernels PRIVATE -O1 -g1 ${sanitizers})
target_link_options(sanitized_kernels INTERFACE ${sanitizers})

shardsim_program(emulated_kernels_test
  SOURCES emulation_test.cpp
  LIBRARIES cuda_tests agreement_tests sanitized_kernels cuda_double)
gtest_discover_tests(emulated_kernels_test
  TEST_PREFIX Emulated. TEST_FILTER -*OnRealGpu* PROPERTIES TIMEOUT 600)
add_test(NAME Emulated.Benchmark COMMAND emulated_kernels_test --benchmark 4096)
set_tests_properties(Emulated.Benchmark PROPERTIES PASS_REGULAR_EXPRESSION "\"reconcile\": [0-9]")

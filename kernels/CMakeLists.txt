shardsim_layer(kernels SOURCES scalar.cpp cpu/vector.cpp LAYERS support PRIVATE PkgConfig::highway)
# Moves the tests of an element's type out of the loops.
set_property(SOURCE cpu/vector.cpp PROPERTY COMPILE_OPTIONS -O3)
if(SHARDSIM_TESTS)
  add_library(agreement_tests OBJECT agreement_test.cpp)
  shardsim_compile_options(agreement_tests)
  target_link_libraries(agreement_tests PUBLIC shardsim::kernels GTest::gtest)
endif()
shardsim_test(kernels_test
  SOURCES cpu/vector_test.cpp scalar_test.cpp
  LIBRARIES agreement_tests PkgConfig::highway)
shardsim_benchmark(kernels_bench SOURCES kernels_bench.cpp LIBRARIES shardsim::kernels)

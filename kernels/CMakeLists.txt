shardsim_layer(kernels SOURCES scalar.cpp cpu/vector.cpp LAYERS support PRIVATE PkgConfig::highway)
shardsim_test(kernels_test
  SOURCES kernels_test.cpp
  LIBRARIES shardsim::kernels PkgConfig::highway)
shardsim_benchmark(kernels_bench SOURCES kernels_bench.cpp LIBRARIES shardsim::kernels)

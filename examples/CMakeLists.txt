add_library(stock_layers_training OBJECT stock_layers/train.cpp)
shardsim_compile_options(stock_layers_training)
target_link_libraries(stock_layers_training PUBLIC shardsim::engine)

shardsim_program(stock_layers
  SOURCES stock_layers/on_simulator.cpp LIBRARIES stock_layers_training shardsim::sim)
shardsim_program(stock_layers_on_mpi
  SOURCES stock_layers/on_mpi.cpp LIBRARIES stock_layers_training shardsim::mpi)
if(TARGET shardsim::gpu)
  shardsim_program(stock_layers_on_gpus
    SOURCES stock_layers/on_gpus.cpp LIBRARIES stock_layers_training shardsim::gpu)
endif()
if(TARGET gpu_doubles)
  shardsim_program(stock_layers_on_doubles
    SOURCES stock_layers/on_gpus.cpp LIBRARIES stock_layers_training gpu_doubles)
endif()
if(SHARDSIM_TESTS)
  add_test(NAME Example.StockLayers COMMAND stock_layers)
endif()

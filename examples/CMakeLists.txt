shardsim_program(stock_layers SOURCES stock_layers.cpp LIBRARIES shardsim::engine shardsim::sim)
if(SHARDSIM_TESTS)
  add_test(NAME Example.StockLayers COMMAND stock_layers)
endif()

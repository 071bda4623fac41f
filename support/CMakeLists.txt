shardsim_layer(support SOURCES text.cpp PUBLIC $<BUILD_INTERFACE:cereal::cereal>)
shardsim_test(support_test SOURCES text_test.cpp LIBRARIES shardsim::support)

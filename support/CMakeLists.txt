shardsim_layer(support SOURCES text.cpp)
shardsim_test(support_test SOURCES text_test.cpp LIBRARIES shardsim::support)

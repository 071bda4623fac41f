shardsim_layer(platform SOURCES communicator.cpp LAYERS support)

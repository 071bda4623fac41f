shardsim_layer(platform
  SOURCES communicator.cpp device.cpp ordered_sum.cpp signature.cpp staged_communicator.cpp
  LAYERS support)

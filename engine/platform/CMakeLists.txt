shardsim_layer(platform
  SOURCES communicator.cpp device.cpp ordered_sum.cpp signature.cpp staged_communicator.cpp
  LAYERS support)
# At -O2, g++ 12 vectorises only loops whose length it knows.
set_property(SOURCE ordered_sum.cpp PROPERTY COMPILE_OPTIONS -ftree-vectorize)

shardsim_layer(process
  SOURCES channel.cpp process.cpp resources.cpp
  LAYERS support
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::glib)
shardsim_layer(heap SOURCES heap.cpp LAYERS support)
target_include_directories(shardsim_heap SYSTEM PRIVATE ${jemalloc_INCLUDE_DIRS})
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=(address|thread)")
  target_link_libraries(shardsim_heap PRIVATE PkgConfig::jemalloc)
endif()
shardsim_test(process_test SOURCES process_test.cpp LIBRARIES shardsim::process)

shardsim_layer(process
  SOURCES channel.cpp process.cpp resources.cpp
  LAYERS support
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::glib)

shardsim_layer(formats
  SOURCES
    file.cpp json.cpp regex.cpp safetensors.cpp value.cpp value_builder.cpp yaml.cpp
    yaml_writer.cpp
  LAYERS support
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::pcre2 PkgConfig::yaml)
target_include_directories(shardsim_formats SYSTEM PRIVATE ${rapidjson_INCLUDE_DIRS})
shardsim_test(formats_test
  SOURCES document_test.cpp safetensors_test.cpp
  LIBRARIES shardsim::formats)

shardsim_layer(formats
  SOURCES
    file.cpp json.cpp lenient_json.cpp safetensors.cpp value.cpp value_builder.cpp yaml.cpp
    yaml_writer.cpp
  LAYERS support
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::yaml)
shardsim_test(formats_test
  SOURCES document_test.cpp safetensors_test.cpp
  LIBRARIES shardsim::formats)

shardsim_layer(cli SOURCES interrupt.cpp progress_bar.cpp run_command.cpp summary.cpp LAYERS scenarios)
shardsim_program(shardsim SOURCES main.cpp LIBRARIES shardsim::cli CLI11::CLI11)
target_compile_definitions(shardsim PRIVATE SHARDSIM_VERSION="${PROJECT_VERSION}")

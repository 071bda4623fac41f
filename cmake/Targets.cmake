# The kinds of target in this project.

function(shardsim_compile_options target)
  # No fused multiply-add: every machine and instruction set must give the same bits. At -O2,
  # g++ 12 would vectorise only loops whose length it knows.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off
    -ftree-vectorize -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endfunction()

# The current folder as the library shardsim::NAME, which uses the LAYERS named.
function(shardsim_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LAYERS;PUBLIC;PRIVATE")
  set(target shardsim_${name})
  add_library(${target} STATIC ${arg_SOURCES})
  add_library(shardsim::${name} ALIAS ${target})
  shardsim_compile_options(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Reading LibTorch's and nlohmann's headers is most of a file's time, so files share it.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  list(TRANSFORM arg_LAYERS PREPEND shardsim::)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} ${arg_LAYERS} PRIVATE ${arg_PRIVATE})
endfunction()

function(shardsim_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  shardsim_compile_options(${name})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
endfunction()

function(shardsim_test name)
  if(SHARDSIM_TESTS)
    shardsim_program(${name} ${ARGN} GTest::gmock GTest::gtest_main)
    gtest_discover_tests(${name}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
  endif()
endfunction()

function(shardsim_benchmark name)
  if(SHARDSIM_TESTS)
    shardsim_program(${name} ${ARGN} benchmark::benchmark_main)
  endif()
endfunction()

# Sets `registered` to the file FOLDER/NAME.cpp of each NAME, and one that lists them. For the
# KIND "fault", each file defines `FaultKind NAME_fault()`, and the list is `fault_kinds()`.
function(shardsim_register)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "KIND;TYPE;HEADER;FOLDER" "NAMES")
  string(REGEX MATCH "^[a-z]+" namespace ${arg_HEADER})
  list(TRANSFORM arg_NAMES APPEND "_${arg_KIND}()" OUTPUT_VARIABLE calls)
  list(JOIN calls ";\n${arg_TYPE} " declarations)
  list(JOIN calls ", " calls)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/Registry.cpp.in ${arg_KIND}_kinds.cpp @ONLY)
  list(TRANSFORM arg_NAMES REPLACE ".+" "${arg_FOLDER}/\\0.cpp")
  set(registered ${arg_NAMES} ${CMAKE_CURRENT_BINARY_DIR}/${arg_KIND}_kinds.cpp PARENT_SCOPE)
endfunction()

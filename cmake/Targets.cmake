# The kinds of target in this project, and the rule that keeps the layers apart.

function(shardsim_compile_options target)
  # No fused multiply-add: every machine and instruction set must give the same bits.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endfunction()

# Sets `layer` to the nearest folder above the file that has a CMakeLists.txt.
function(shardsim_layer_of file)
  cmake_path(GET file PARENT_PATH folder)
  while(NOT EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    cmake_path(GET folder PARENT_PATH folder)
  endwhile()
  set(layer "${folder}" PARENT_SCOPE)
endfunction()

# Fails the configuration if a file of the current folder includes a layer outside `allowed`, which
# begins with the folder's own.
function(shardsim_check_includes allowed)
  list(GET allowed 0 own)
  file(GLOB_RECURSE files RELATIVE ${PROJECT_SOURCE_DIR} *.h *.cpp *.cu *.cuh)
  list(FILTER files EXCLUDE REGEX "_(test|bench)\\.cpp$|/testing\\.h$")
  foreach(file IN LISTS files)
    shardsim_layer_of(${file})
    if(NOT layer STREQUAL own)
      continue()
    endif()
    file(STRINGS ${PROJECT_SOURCE_DIR}/${file} includes REGEX "^#include \"")
    foreach(include IN LISTS includes)
      string(REGEX MATCH "\"(.*)\"" ignored "${include}")
      shardsim_layer_of(${CMAKE_MATCH_1})
      if(NOT layer IN_LIST allowed)
        message(SEND_ERROR "${file}: ${include} is outside this layer's reach: ${allowed}")
      endif()
    endforeach()
  endforeach()
endfunction()

# The current folder as the library shardsim::NAME. Its files may include only the LAYERS named,
# and the layers that those use.
function(shardsim_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LAYERS;PUBLIC;PRIVATE")
  set(target shardsim_${name})
  add_library(${target} STATIC ${arg_SOURCES})
  add_library(shardsim::${name} ALIAS ${target})
  shardsim_compile_options(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Reading LibTorch's and nlohmann's headers is most of a file's time, so files share it.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 24)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})

  file(RELATIVE_PATH allowed ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(layer IN LISTS arg_LAYERS)
    target_link_libraries(${target} PUBLIC shardsim::${layer})
    get_target_property(inherited shardsim_${layer} SHARDSIM_LAYERS)
    list(APPEND allowed ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(${target} PROPERTIES SHARDSIM_LAYERS "${allowed}")
  shardsim_check_includes("${allowed}")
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

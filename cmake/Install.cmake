# What `cmake --install` and CPack give: the component `program`, and the component `library`.

# The program looks for its files in ../share/shardsim, from its own folder.
set(shipped
  cli/reports/page.html examples python regressions scenarios/examples scenarios/schema.base.json)
set(share share/shardsim)
foreach(path IN LISTS shipped)
  cmake_path(GET path PARENT_PATH parent)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${share}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${PROJECT_BINARY_DIR}/${share}/${path} SYMBOLIC)
  if(IS_DIRECTORY ${PROJECT_SOURCE_DIR}/${path})
    install(DIRECTORY ${path} DESTINATION ${share}/${parent} COMPONENT program
      REGEX "(_test\\.py|__pycache__|mutants|CMakeLists\\.txt)$" EXCLUDE)
  else()
    install(FILES ${path} DESTINATION ${share}/${parent} COMPONENT program)
  endif()
endforeach()

set(SHARDSIM_INTERPRETER python3 CACHE STRING "The Python that has the PyTorch of this build")
file(WRITE ${PROJECT_BINARY_DIR}/${share}/interpreter "${SHARDSIM_INTERPRETER}\n")
install(FILES ${PROJECT_BINARY_DIR}/${share}/interpreter LICENSE
  DESTINATION ${share} COMPONENT program)
set_target_properties(shardsim PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS shardsim RUNTIME DESTINATION bin COMPONENT program)

# Those that docs/engine.md lists, with all that they include.
set(pending
  engine/checkpoint.h engine/config.h engine/engine.h engine/leaf.h engine/mpi/mpi_platform.h
  engine/platform/platform.h engine/recompute.h sim/cluster.h sim/disk.h)
set(headers "")
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST headers)
    list(APPEND headers ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION include/shardsim/${folder} COMPONENT library)
    file(STRINGS ${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"(.*)\".*" "\\1")
    list(APPEND pending ${includes})
  endif()
endwhile()

foreach(layer engine formats kernels mpi platform sim support)
  set_target_properties(shardsim_${layer} PROPERTIES EXPORT_NAME ${layer})
  install(TARGETS shardsim_${layer} EXPORT shardsim
    ARCHIVE DESTINATION lib COMPONENT library
    INCLUDES DESTINATION include/shardsim)
endforeach()

include(CMakePackageConfigHelpers)
set(package lib/cmake/shardsim)
configure_file(cmake/shardsimConfig.cmake.in ${package}/shardsimConfig.cmake @ONLY)
write_basic_package_version_file(${package}/shardsimConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(EXPORT shardsim FILE shardsimTargets.cmake NAMESPACE shardsim::
  DESTINATION ${package} COMPONENT library)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${package}/ DESTINATION ${package} COMPONENT library)
install(FILES cmake/FindLibTorch.cmake DESTINATION ${package} COMPONENT library)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()

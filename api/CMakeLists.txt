# The tool and the tests link ub_api, since they also use what lies behind the API.
add_library(ub_api OBJECT bootstrap.c calls.c config.c counters.c group.c placements.c
  rebalance.c regroup.c rounds.c routes.c status.c)
target_compile_definitions(ub_api PRIVATE UB_VERSION="${PROJECT_VERSION}")
target_link_libraries(ub_api PUBLIC ub_engine)

add_library(ubep_shared SHARED $<TARGET_OBJECTS:ub_api>)
target_link_libraries(ubep_shared PRIVATE ub_engine)
target_include_directories(ubep_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(ubep_shared PRIVATE
  LINKER:--no-undefined,--gc-sections LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/ubep.map)
set_target_properties(ubep_shared PROPERTIES
  OUTPUT_NAME ubep EXPORT_NAME ubep LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/ubep.map)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ubep)
install(TARGETS ubep_shared EXPORT ubep)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ubep TYPE INCLUDE)
install(EXPORT ubep NAMESPACE ubep:: FILE ubepConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ubepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ubepConfigVersion.cmake DESTINATION ${package_dir})

# Relative to the file itself, so that `cmake --install --prefix` and a moved tree both work.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(ubep.pc.in ubep.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ubep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

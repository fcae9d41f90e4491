if(UBEP_HAVE_JANSSON)
  add_executable(ubep flags.c main.c replay_command.c systems_command.c)
  set_target_properties(ubep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep PRIVATE ub_report)
  target_compile_definitions(ubep PRIVATE UB_VERSION="${PROJECT_VERSION}"
    UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID} UB_HAVE_GSL=${UBEP_HAVE_GSL})
endif()

if(UBEP_HAVE_JANSSON)
  # A library, so that tests can link the tool with a faulty core.
  add_library(ub_cli STATIC flags.c replay_command.c systems_command.c verify_command.c)
  add_library(ub_main OBJECT main.c)
  target_link_libraries(ub_cli PUBLIC ub_report)
  target_link_libraries(ub_main PUBLIC ub_cli)
  target_compile_definitions(ub_main PRIVATE UB_VERSION="${PROJECT_VERSION}"
    UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID} UB_HAVE_GSL=${UBEP_HAVE_GSL})

  add_executable(ubep)
  set_target_properties(ubep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep PRIVATE ub_main)
  install(TARGETS ubep)
  if(TARGET ubep-mpi-reference)
    add_dependencies(ubep ubep-mpi-reference)
  endif()
endif()

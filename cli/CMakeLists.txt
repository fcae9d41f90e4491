if(UBEP_HAVE_JANSSON)
  # A library, so that tests can link the tool with a faulty core.
  add_library(ub_cli STATIC flags.c replay_command.c systems_command.c verify_command.c)
  if(UBEP_HAVE_CALIBRATION)
    target_sources(ub_cli PRIVATE calibrate_command.c)
  else()
    target_sources(ub_cli PRIVATE no_calibration.c)
  endif()
  add_library(ub_main OBJECT main.c)
  target_link_libraries(ub_cli PUBLIC ub_report)
  target_link_libraries(ub_main PUBLIC ub_cli)
  target_compile_definitions(ub_main PRIVATE UB_VERSION="${PROJECT_VERSION}"
    UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID} UB_HAVE_GSL=${UBEP_HAVE_GSL})
  target_sources(ub_cli PRIVATE doctor_command.c)
  set_source_files_properties(doctor_command.c PROPERTIES COMPILE_DEFINITIONS
    "UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID};UB_HAVE_GSL=${UBEP_HAVE_GSL};UB_HAVE_MPI=${UBEP_HAVE_MPI}")

  add_executable(ubep)
  set_target_properties(ubep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep PRIVATE ub_main)
  install(TARGETS ubep)
  if(TARGET ubep-mpi-reference)
    add_dependencies(ubep ubep-mpi-reference)
  endif()
endif()

if(UBEP_HAVE_CUDA)
  add_executable(ubep-gpu-bench gpu_bench.c flags.c $<TARGET_OBJECTS:ub_plain_report>)
  set_target_properties(ubep-gpu-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep-gpu-bench PRIVATE ub_bare_experiments)
  install(TARGETS ubep-gpu-bench)
endif()

# TOOL-mpirun is TOOL with MPI, which must come before SimGrid (experiments/gpu/mpirun.h).
function(ubep_mpirun_twin tool)
  if(NOT TARGET ${tool} OR NOT TARGET ub_mpirun_calls)
    return()
  endif()
  get_target_property(libraries ${tool} LINK_LIBRARIES)
  add_executable(${tool}-mpirun ${ARGN})
  target_link_libraries(${tool}-mpirun PRIVATE ub_mpirun_calls MPI::MPI_C ${libraries})
  set_target_properties(${tool}-mpirun PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(${tool} ${tool}-mpirun)
  install(TARGETS ${tool}-mpirun)
endfunction()

ubep_mpirun_twin(ubep)
ubep_mpirun_twin(ubep-gpu-bench gpu_bench.c flags.c $<TARGET_OBJECTS:ub_plain_report>)

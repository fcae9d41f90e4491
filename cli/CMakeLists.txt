add_library(ub_flags STATIC flags.c)
target_link_libraries(ub_flags PUBLIC ub_support)

if(UBEP_HAVE_TOOL)
  # What the commands share.
  add_library(ub_cli_common STATIC outputs.c page.c)
  target_link_libraries(ub_cli_common PUBLIC ub_flags ub_report_json ub_replay)

  # A library, so that tests can link the tool with a faulty core.
  add_library(ub_main OBJECT main.c)
  if(NOT UBEP_HAVE_SIMGRID)
    target_sources(ub_main PRIVATE no_simulator.c)
  endif()

  # A command is a folder: its flags, and what its report holds.
  set(commands doctor place replay systems trace verify)
  if(UBEP_HAVE_SIMGRID)
    list(APPEND commands balance calibrate plan reproduce)
  endif()
  foreach(command ${commands})
    add_subdirectory(${command})
    target_link_libraries(ub_main PUBLIC ub_cli_${command})
  endforeach()
  target_compile_definitions(ub_main PRIVATE UB_VERSION="${PROJECT_VERSION}"
    UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID})

  add_executable(ubep)
  set_target_properties(ubep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep PRIVATE ub_main)
  install(TARGETS ubep)
  add_subdirectory(manual)
  if(TARGET ubep-mpi-reference)
    add_dependencies(ubep ubep-mpi-reference ubep-mpi-proxy)
  endif()
endif()

set(gpu_bench_sources replay/gpu_bench.c replay/bench.c replay/setting.c)
if(UBEP_HAVE_CUDA)
  add_executable(ubep-gpu-bench ${gpu_bench_sources})
  set_target_properties(ubep-gpu-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(ubep-gpu-bench PRIVATE ub_flags ub_report ub_replay_base)
  install(TARGETS ubep-gpu-bench)
endif()

# TOOL-mpirun is TOOL with MPI, which must come before SimGrid (experiments/cluster/mpirun.h).
function(ubep_mpirun_variant tool)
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

ubep_mpirun_variant(ubep)
ubep_mpirun_variant(ubep-gpu-bench ${gpu_bench_sources})

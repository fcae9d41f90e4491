add_library(ub_exercise STATIC
  exercise.c host_team.c reference.c reference_numbers.c sheet.c sorter.c staging.c
  $<TARGET_OBJECTS:ub_api>)
target_link_libraries(ub_exercise PUBLIC ub_engine m)
if(UBEP_SANITIZE MATCHES thread)
  # The reference's own atomics would order the ranks, and so hide the protocol's races.
  set_source_files_properties(reference.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()
if(UBEP_HAVE_CUDA)
  add_library(ub_cuda_team STATIC cuda_loopback.c cuda_team.c)
  target_include_directories(ub_cuda_team SYSTEM PUBLIC ${UBEP_CUDA_INCLUDE_DIR})
  target_link_libraries(ub_cuda_team PUBLIC ub_exercise)
endif()

add_library(ub_verify STATIC scenario.c scenario_play.c verify.c)
target_link_libraries(ub_verify PUBLIC ub_exercise ub_hostile)

add_subdirectory(gpu)

# All the measuring. What it needs of traces/ and simmodel/ is chosen when it is linked.
add_library(ub_replay OBJECT batches.c cluster/cluster.c cluster/sweep.c dead_rank.c digest.c
  faults.c floor.c machine.c machine_cuda.c
  mpi_launch.c protocols.c replay.c trust.c)
set(mpiexec "")
if(UBEP_HAVE_MPI)
  set(mpiexec ${MPIEXEC_EXECUTABLE})
endif()
set_source_files_properties(mpi_launch.c PROPERTIES COMPILE_DEFINITIONS UB_MPIEXEC="${mpiexec}")

add_library(ub_bare_experiments STATIC $<TARGET_OBJECTS:ub_replay> $<TARGET_OBJECTS:ub_gpu_runs>
  machine_no_sim.c system_absent.c workload_uniform.c ../simmodel/platform.c)
target_link_libraries(ub_bare_experiments PUBLIC
  $<TARGET_NAME_IF_EXISTS:ub_cuda_team> ub_exercise ${CMAKE_DL_LIBS})

add_library(ub_checkup STATIC checkup.c checkup_advice.c)
target_link_libraries(ub_checkup PUBLIC ub_verify)
if(UBEP_HAVE_CUDA)
  target_sources(ub_checkup PRIVATE checkup_cuda.c)
  target_link_libraries(ub_checkup PRIVATE ub_cuda_team ub_nccl_api)
else()
  target_sources(ub_checkup PRIVATE checkup_no_cuda.c)
endif()

if(UBEP_HAVE_JANSSON)
  add_library(ub_experiments STATIC $<TARGET_OBJECTS:ub_replay> $<TARGET_OBJECTS:ub_gpu_runs>)
  target_link_libraries(ub_experiments PUBLIC
    $<TARGET_NAME_IF_EXISTS:ub_cuda_team> ub_verify ub_traces ub_system ${CMAKE_DL_LIBS})
  target_sources(ub_experiments PRIVATE place.c place_score.c)
  target_sources(ub_experiments PRIVATE controls.c)
  target_sources(ub_experiments PRIVATE explain/capture.c explain/culprits.c explain/explain.c
    explain/links.c explain/path.c explain/slices.c)
  if(UBEP_HAVE_CALIBRATION)
    add_subdirectory(calibrate)
    add_subdirectory(plan)
    add_subdirectory(reproduce)
  endif()
  if(UBEP_HAVE_SIMGRID)
    target_sources(ub_experiments PRIVATE machine_sim.c)
    target_link_libraries(ub_experiments PUBLIC ub_sim)
  else()
    target_sources(ub_experiments PRIVATE machine_no_sim.c)
  endif()

  if(UBEP_HAVE_MPI)
    add_executable(ubep-mpi-reference mpi_reference.c)
    target_link_libraries(ubep-mpi-reference PRIVATE ub_exercise MPI::MPI_C)
    set_target_properties(ubep-mpi-reference PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_executable(ubep-courier cluster/courier.c)
    target_link_libraries(ubep-courier PRIVATE MPI::MPI_C)
    set_target_properties(ubep-courier PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    install(TARGETS ubep-mpi-reference ubep-courier)
    if(UBEP_SANITIZE MATCHES address)
      target_sources(ubep-mpi-reference PRIVATE mpi_leaks.c)
      target_sources(ubep-courier PRIVATE mpi_leaks.c)
    endif()
  endif()
endif()
